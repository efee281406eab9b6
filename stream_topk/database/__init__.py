"""The data folder's layout, and the named parts in its SQLite file."""
