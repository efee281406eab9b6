"""One reader per file format. Each gives a `Table`: named columns, read a block at a time."""
