"""Formatting of the same frames for terminals, pages and Prometheus."""
