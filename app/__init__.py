"""reconfleet: Kubernetes controllers, sharded over a fleet of Celery workers."""
