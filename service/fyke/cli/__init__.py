"""The command line: one file a command, each importing its heavy parts lazily."""
