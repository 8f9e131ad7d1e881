"""Adapters over the engine. They are the only way from the other folders to the cluster."""
