"""The matcher's compiled code. `layout` describes the memory that it works in."""
