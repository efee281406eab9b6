"""The asyncio service: ingest, commits, HTTP and notifications."""
