"""Records in from files, and out as JSON Lines: the work of `fyke send` and `fyke tail`."""
