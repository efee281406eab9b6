"""The test of whether a rate has fallen, on counts by minute. It knows nothing of alerts."""
