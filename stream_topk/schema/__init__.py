"""What goes in: batches, settings, wire messages and errors."""
