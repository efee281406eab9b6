"""Files to batches, in one process or many."""
