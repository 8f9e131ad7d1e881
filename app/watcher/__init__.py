"""Turn changes in Kubernetes into keys in the work queue."""
