"""From tallies to the rates, intervals and frames that users read."""
