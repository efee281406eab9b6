"""The asyncio service: pump, commits, HTTP and notifications."""
