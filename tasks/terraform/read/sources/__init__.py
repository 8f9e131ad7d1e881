"""Fetch a module into a directory, within the size limits and without writing outside it."""
