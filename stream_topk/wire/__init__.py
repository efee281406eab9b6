"""The messages between a producer and the daemon. No socket is opened here."""
