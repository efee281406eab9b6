"""Arithmetic: ranks, tallies, windows, the label join, intervals and snapshots."""
