"""One replica: take keys from its shards, and run their controllers."""
