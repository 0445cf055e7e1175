"""Transitions to tables to policies. No I/O, no clock."""
