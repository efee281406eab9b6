"""What is kept on disk: SQLite state and the Polars sink."""
