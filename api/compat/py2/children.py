"""Translation in the Python processes that a program starts. They find it through `importable/sitecustomize.py`."""

from __future__ import annotations

import functools
import inspect
import os
import subprocess
import sys
from typing import Any

from ...runtime.system import replace_process
from .. import PY2_RUNNER, PY2_SCRIPT, offer_to_children
from .ownership import is_own

_BY_LIBRARY = "FORNO_PY2_STARTED_BY_LIBRARY"  # if so, a program that comes as text is the library's, and Python 3


def pass_on_to_subprocesses() -> None:
    """A child translates even if it is given an environment of its own."""
    plain, script = subprocess.Popen.__init__, os.environ[PY2_SCRIPT]
    signature = inspect.signature(plain)

    @functools.wraps(plain)
    def start(*arguments: Any, **options: Any) -> None:
        call = signature.bind(*arguments, **options)
        given = call.arguments.get("env")
        environment = {
            os.fsdecode(key): os.fsdecode(value) for key, value in (os.environ if given is None else given).items()
        }
        offer_to_children(environment)
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals.get("__name__") in ("os", "subprocess"):
            caller = caller.f_back
        by_library = "" if is_own(caller.f_code.co_filename) else "1"
        call.arguments["env"] = environment | {PY2_SCRIPT: script, _BY_LIBRARY: by_library}
        plain(*call.args, **call.kwargs)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign]


def restart_if_main_is_own() -> None:
    """Python compiles its main script, `-c` text or standard input past every hook, so the runner takes its place."""
    first, *rest = sys.argv
    by_library = os.environ.pop(_BY_LIBRARY, "")
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(rest) - bool(first)]
    if first == "-c":
        text = sys.orig_argv[-len(rest) - 1]
        if by_library or text.startswith("from multiprocessing.") or not options[-1:] or not options[-1].endswith("c"):
            return
        # The option may end a group, as in -uc.
        options, command = [*options[:-1], *([] if options[-1] == "-c" else [options[-1][:-1]])], ["-c", text, *rest]
    elif first in ("", "-") and not by_library and not os.isatty(0):
        command = ["-", *rest]
    elif os.path.isfile(first) and is_own(first):
        command = sys.argv
    else:
        return
    replace_process([sys.executable, *(each for each in options if each != "--"), *PY2_RUNNER, *command])
