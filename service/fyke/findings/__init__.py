"""From match ends to findings with their text. No I/O, no clock."""
