"""Write a controller. These five names and `app.testing` are the whole public Python surface."""

from app.api.context import Context
from app.api.controller import Controller
from app.api.objects import Object
from app.api.results import PermanentError, Requeue

__all__ = ["Context", "Controller", "Object", "PermanentError", "Requeue"]
