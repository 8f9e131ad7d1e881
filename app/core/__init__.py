"""Keys, shards, priorities and backoff. Nothing here does I/O."""
