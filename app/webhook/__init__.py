"""Answer the API server's admission requests."""
