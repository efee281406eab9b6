"""Bringing together the rows and files that share an id."""
