"""The `forno` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NoReturn

from .._version import __version__
from ..compat import PY2_RUNNER, PY2_SCRIPT, offer_to_children
from ..runtime.system import replace_process
from .commands import add_commands


def main(arguments: Sequence[str] | None = None) -> None:
    """Carry out a command line. A mistake in it ends the process with status 2."""
    parser = argparse.ArgumentParser(prog="forno", description="A compiler for neural networks.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"forno {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    run = commands.add_parser(
        "run",
        usage="forno run [-h] [--py2] script [argument ...]",
        help="run a Theano or Lasagne script",
        description="Run a script as python does, with `theano` and `lasagne` importable. Its exit status is kept.",
    )
    run.add_argument("--py2", action="store_true", help="translate the script and your own modules from Python 2")
    # As one list, everything after the script reaches it untouched, `--` included.
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="script", help="the script, then its own arguments")
    run.set_defaults(action=lambda options: _run(run, options.command, options.py2))

    add_commands(commands)

    options = parser.parse_args(arguments)
    options.action(options)


def _run(parser: argparse.ArgumentParser, command: list[str], py2: bool) -> NoReturn:
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        parser.error("name the script to run")
    if not os.path.exists(command[0]):
        parser.error(f"cannot find the script {command[0]!r}")
    if py2 and find_spec("fissix") is None:
        parser.error("--py2 needs fissix: pip install fissix")
    offer_to_children()
    os.environ[PY2_SCRIPT] = os.path.realpath(command[0]) if py2 else ""
    # Python itself takes over, so __main__, tracebacks, signals and the exit status are all as the script expects.
    replace_process([sys.executable, *(PY2_RUNNER if py2 else ["--"]), *command])
