"""The types of the conditions that the controller reports."""

ACCEPTED = "Accepted"
RESOLVED_REFS = "ResolvedRefs"
PROGRAMMED = "Programmed"

WARNING = "Warning"
"""Never written as a condition of its own. It becomes an Event, and part of Accepted's message."""
