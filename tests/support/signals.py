"""Ctrl-C, on any system."""

import signal
import threading
from contextlib import contextmanager


@contextmanager
def signalled(handler=signal.default_int_handler, seconds=0.2):
    """SIGINT comes to `handler` after so many seconds. On Windows, `os.kill` would end the process."""
    before, timer = (
        signal.signal(signal.SIGINT, handler),
        threading.Timer(seconds, signal.raise_signal, [signal.SIGINT]),
    )
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
