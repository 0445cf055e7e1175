"""The settings file, typed and checked."""
