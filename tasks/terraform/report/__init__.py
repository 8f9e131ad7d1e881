"""Tell users what happened: status, Events and connection Secrets."""
