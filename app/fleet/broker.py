"""Configure Celery, and publish keys through it.

Celery only carries messages. Retries, delays and recovery belong to the work queue, so
redelivery, ETAs and results are all off.
"""

from collections.abc import Sequence
from typing import Any

from celery import Celery

from app.core.keys import Key
from app.core.priority import Priority
from app.fleet.queue import Message
from app.fleet.store import ANSWER_SECONDS, CONNECT_SECONDS
from app.settings import Settings

TASK = "reconcile"


def make_celery(settings: Settings) -> Any:
    transport: dict[str, object] = {
        "ack_emulation": False,
        "priority_steps": [int(priority) for priority in Priority],
        "polling_interval": 0.25,
        "socket_timeout": ANSWER_SECONDS,
        "socket_connect_timeout": CONNECT_SECONDS,
    }
    url = settings.redis_url
    if url.startswith("sentinel://"):
        transport["master_name"] = settings.redis_sentinel_master
        transport["sentinel_kwargs"] = {
            "password": settings.redis_sentinel_password or None,
            "socket_timeout": CONNECT_SECONDS,
        }
    elif url.startswith("rediss://") and "ssl_cert_reqs" not in url:
        # Left unsaid, kombu would skip checking the server's certificate.
        url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
    celery = Celery("reconfleet", broker=url, fixups=[])
    celery.conf.update(
        broker_transport_options=transport,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,  # Or a primary that is demoted would end the worker.
        broker_connection_retry_on_startup=True,
        accept_content=["json"],
        task_acks_late=True,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_pool="threads",
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_send_task_events=True,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return celery


class Publisher:
    def __init__(self, celery: Any) -> None:
        self._celery = celery

    def __call__(self, messages: Sequence[Message]) -> None:
        with self._celery.producer_or_acquire() as producer:
            try:
                with producer.batch():
                    for message in messages:
                        self._send(message, producer)
            except Exception:
                producer.connection.collect()  # It may lead to a primary that has been demoted.
                raise

    def _send(self, message: Message, producer: Any) -> None:
        # Naming only the queue works after a flush. An exchange would lose the message.
        self._celery.send_task(
            TASK,
            args=[message.key],
            queue=message.queue,
            priority=message.priority,
            shadow=Key.parse(message.key).label,
            ignore_result=True,
            declare=[],  # A Redis list needs no declaring.
            producer=producer,
        )
