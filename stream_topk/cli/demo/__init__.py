"""`stream-topk demo`, and the simulation that it plays."""
