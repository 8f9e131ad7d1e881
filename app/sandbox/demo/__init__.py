"""The demo: samples, a fleet to run them, and a check of the result."""
