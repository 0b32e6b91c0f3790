"""No long wait is silent."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cuptiprof.engine.restore.threads import starting_our_threads

PATIENCE_SECONDS = 2.0


@contextmanager
def announced(what: str) -> Iterator[None]:
    """Says what the block is doing, once it has taken longer than people wait without wondering."""
    timer = threading.Timer(PATIENCE_SECONDS, logging.getLogger("cuptiprof").warning, ("%s", what))
    timer.name, timer.daemon = "cuptiprof-waiting", True
    with starting_our_threads():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
