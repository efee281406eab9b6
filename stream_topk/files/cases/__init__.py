"""From a table's cells to the arguments of `update`."""
