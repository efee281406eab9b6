"""A run as one document."""
