"""Talk to the Kubernetes API server."""
