"""The one shape that every input becomes. Loads neither Polars nor numba."""
