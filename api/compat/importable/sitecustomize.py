"""Python imports this at start under `forno run`. It starts `--py2`, or has errors of Python 2 code suggest it."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import TracebackType

_OLD_NAMES = {"basestring", "execfile", "iteritems", "itervalues", "izip", "long", "raw_input", "unicode", "xrange"}
_OLD_MODULES = {"ConfigParser", "Queue", "StringIO", "cPickle", "cStringIO", "urllib2"}


def _run_the_one_that_this_hides() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if os.path.abspath(folder) != here])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(module_from_spec(spec))


def _suggest_translation() -> None:
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        report(kind, error, traceback)
        is_old = isinstance(error, SyntaxError) or getattr(error, "name", None) in _OLD_NAMES | _OLD_MODULES
        if is_old:
            print("If this is Python 2 code, run it with `forno run --py2`.", file=sys.stderr)

    sys.excepthook = hook


def _start_translation() -> None:
    from forno.compat.py2 import children, hooks

    children.restart_if_main_is_own()
    hooks.install()


_run_the_one_that_this_hides()
# A child may be another installation of Python, such as the system's.
if os.environ.get("FORNO_PY2_SCRIPT") and find_spec("forno") and find_spec("fissix"):
    _start_translation()
else:
    _suggest_translation()
