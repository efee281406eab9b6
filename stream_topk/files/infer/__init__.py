"""Which layout a table is in, and which column is which."""
