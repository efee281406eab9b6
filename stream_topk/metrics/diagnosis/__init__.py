"""Why accuracy fell: the groups, the confusions and a sample of the cases behind it."""
