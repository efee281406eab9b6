"""Adding up shards: what each exports, and the daemon that polls them."""
