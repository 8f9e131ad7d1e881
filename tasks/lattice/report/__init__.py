"""Tell people what happened: status, Events and metrics."""
