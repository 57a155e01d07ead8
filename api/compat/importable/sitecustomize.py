"""Python imports this at start under `forno run`. It makes the errors of Python 2 code suggest `--py2`."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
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
        if is_old and "forno.compat.py2" not in sys.modules:
            print("If this is Python 2 code, run it with `forno run --py2`.", file=sys.stderr)

    sys.excepthook = hook


_run_the_one_that_this_hides()
_suggest_translation()
