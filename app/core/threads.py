"""Run a background loop that an unforeseen error cannot end."""

import logging
import threading
import time
from collections.abc import Callable

log = logging.getLogger(__name__)


def keep_running(name: str, loop: Callable[[], object]) -> threading.Thread:
    """Call `loop` in a daemon thread, and again a second after each time that it raises."""

    def supervise() -> None:
        while True:
            try:
                loop()
                return
            except Exception:
                log.exception("The %s loop failed, and will start again", name)
                time.sleep(1)

    thread = threading.Thread(target=supervise, name=name, daemon=True)
    thread.start()
    return thread
