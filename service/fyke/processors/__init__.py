"""A batch of records in; outputs and state changes out. No I/O, no clock."""
