"""Configure Celery, whose messages `lua/wakeups.lua` writes.

Celery only carries wake-ups. Retries, delays and recovery belong to the work queue, so
redelivery, ETAs and results are all off.
"""

from typing import Any

from celery import Celery

from app.core.redis_url import sentinel_tls
from app.fleet.store import ANSWER_SECONDS, CONNECT_SECONDS, sentinel_options
from app.settings import Settings

TASK = "reconcile"


def make_celery(settings: Settings) -> Any:
    transport: dict[str, object] = {
        "ack_emulation": False,
        "priority_steps": [0],
        "polling_interval": 0.25,
        "socket_timeout": ANSWER_SECONDS,
        "socket_connect_timeout": CONNECT_SECONDS,
    }
    url, tls = settings.redis_url, {}
    if url.startswith("sentinel://"):
        transport["master_name"] = settings.redis_sentinel_master
        transport["sentinel_kwargs"] = sentinel_options(settings) | {
            "socket_timeout": CONNECT_SECONDS
        }
        tls = sentinel_tls(url)
        url = ";".join(one.partition("?")[0] for one in url.split(";"))
    elif url.startswith("rediss://") and "ssl_cert_reqs" not in url:
        # Left unsaid, kombu would skip checking the server's certificate.
        url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
    celery = Celery("reconfleet", broker=url, fixups=[])
    celery.conf.update(
        broker_transport_options=transport,
        broker_use_ssl=tls or False,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,  # Or a primary that is demoted would end the worker.
        broker_connection_retry_on_startup=True,
        accept_content=["json"],
        task_acks_late=True,
        task_ignore_result=True,
        worker_pool="threads",
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_send_task_events=True,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return celery
