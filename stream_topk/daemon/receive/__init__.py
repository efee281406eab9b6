"""From ZeroMQ sockets to counts, and acknowledgements back."""
