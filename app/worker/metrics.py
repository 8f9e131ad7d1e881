"""A worker's metrics, under controller-runtime's names where it has one."""

from prometheus_client import Counter, Gauge, Histogram

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1200)
_CONTROLLER = ("controller",)
RESULTS = ("success", "requeue_after", "error")

runs = Counter("controller_runtime_reconcile", "Runs, by result.", (*_CONTROLLER, "result"))
errors = Counter("controller_runtime_reconcile_errors", "Runs that failed.", _CONTROLLER)
terminal_errors = Counter(
    "controller_runtime_terminal_reconcile_errors", "Failures that are not retried.", _CONTROLLER
)
run_seconds = Histogram(
    "controller_runtime_reconcile_time_seconds", "Time per run.", _CONTROLLER, buckets=_BUCKETS
)
limit = Gauge(
    "controller_runtime_max_concurrent_reconciles", "Runs allowed at once here.", _CONTROLLER
)
active = Gauge("controller_runtime_active_workers", "Runs in progress here.", _CONTROLLER)
wait_seconds = Histogram(
    "workqueue_queue_duration_seconds", "Time from due to running.", ("name",), buckets=_BUCKETS
)
retries = Counter("workqueue_retries", "Runs that put their key back for later.", ("name",))
leases_lost = Counter("reconfleet_leases_lost", "Runs that outlived their lease.", _CONTROLLER)
shards = Gauge("reconfleet_shards_owned", "Shards that this replica consumes.", ("lane",))
