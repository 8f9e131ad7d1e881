"""Data and names: Kubernetes objects, snapshots, desired state, tags and annotations."""
