"""The hook between passes. `FORNO_DEBUG_IR=verify` checks the loop IR after each, and `print` also shows it.

The tests set it. It is an environment variable so that their child processes inherit it.
"""

from __future__ import annotations

import os
import sys

from ..ir.loops import LoopProgram


def after_pass(name: str, program: LoopProgram, ordered: bool = False) -> LoopProgram:
    """Check and return the result of the pass `name`. From the first `order` on, programs must stay `ordered`."""
    if mode := os.environ.get("FORNO_DEBUG_IR"):
        from ..ir.printer import print_program
        from ..ir.verify import verify

        if mode not in ("verify", "print"):
            raise ValueError(f"FORNO_DEBUG_IR must be 'verify' or 'print', not {mode!r}")
        if mode == "print":
            print(f"# after {name}\n{print_program(program)}", file=sys.stderr)
        verify(program, name, ordered)
    return program
