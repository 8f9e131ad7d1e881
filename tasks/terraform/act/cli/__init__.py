"""Run `terraform` or `tofu`. Nothing here knows of Kubernetes."""
