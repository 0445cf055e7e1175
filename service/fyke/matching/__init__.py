"""Pattern text to tree to automaton to match ends. No I/O, no clock."""
