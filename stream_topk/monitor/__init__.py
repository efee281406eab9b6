"""What depends on order: sequence numbers, drift detectors and the alert life cycle."""
