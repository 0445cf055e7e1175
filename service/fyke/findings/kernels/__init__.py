"""The second pass, compiled. `layout` describes its memory, and `step` is the way in."""
