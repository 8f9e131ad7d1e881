"""The Celery task and the built-in controllers."""
