"""What replicas share through Redis. All of it can be rebuilt from Kubernetes."""
