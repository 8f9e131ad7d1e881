"""Read a Workspace's inputs from Kubernetes, and fetch its module. Nothing here changes either."""
