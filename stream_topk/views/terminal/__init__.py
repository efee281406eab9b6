"""Tables and the live screen, for a terminal."""
