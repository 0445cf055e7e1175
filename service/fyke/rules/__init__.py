"""Rule files, in fyke's own format and in those of other tools."""
