"""Read Kubernetes into snapshots, and say which changes to watch. Nothing here writes."""
