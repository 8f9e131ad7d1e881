"""Pure functions. Each is given what was read, and the time if it needs it."""
