"""The producer: validates, reduces and delivers batches exactly once."""
