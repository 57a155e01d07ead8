"""Lets Ctrl-C stop a long call. Python handles signals in the main thread alone, so the call runs in another."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

SECONDS_BETWEEN_CHECKS = 0.05  # a signal that another thread receives does not end the main thread's wait


def run_interruptibly[Result](work: Callable[[], Result], stop: Callable[[], None]) -> Result:
    """The result of `work`. If a signal handler raises meanwhile, this calls `stop` and waits for `work` to end."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    future: Future[Result] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    try:
        try:
            threading.Thread(target=run, name="forno call").start()
        except RuntimeError:  # the process may have no more threads, or Python is shutting down
            run()
        while not future.done():
            wait([future], SECONDS_BETWEEN_CHECKS)
    finally:
        while not future.done():
            with suppress(KeyboardInterrupt):  # a second Ctrl-C must not free the memory that the call is using
                stop()
                if not future.cancel():
                    wait([future])
    return future.result()
