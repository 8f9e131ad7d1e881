"""The Prometheus metrics of garbage collection."""

from prometheus_client import Counter, Histogram

gc_deleted = Counter(
    "reconfleet_lattice_gc_deleted", "Resources that garbage collection deleted.", ("resource",)
)
gc_errors = Counter(
    "reconfleet_lattice_gc_errors", "Resources that garbage collection left after an error."
)
gc_hold_seconds = Histogram(
    "reconfleet_lattice_gc_hold_seconds", "Time for which garbage collection held routes up."
)
