"""Counts per time bucket, as Parquet."""
