"""Tallies and accumulators, by stratum and time bucket."""
