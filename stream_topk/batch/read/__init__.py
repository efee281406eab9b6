"""Any form of input to a Batch: the only validator."""
