"""The monitor's state as named byte strings, of which only the changed ones are written."""
