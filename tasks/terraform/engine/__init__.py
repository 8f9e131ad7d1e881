"""Adapters over the engine: its Kubernetes client, this worker, and the object of a pass."""
