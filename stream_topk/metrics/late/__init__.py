"""The join of cases with labels that come at another time."""
