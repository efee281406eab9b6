"""Parquet files that can be read while they are replaced."""
