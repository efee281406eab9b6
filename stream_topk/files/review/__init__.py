"""Checking a reading before it is trusted, and saying what it was."""
