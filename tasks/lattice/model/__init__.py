"""The Kubernetes objects that the controller reads, as pydantic models."""
