"""A fork in one thread while another compiles."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.cpu

SCRIPT = """
import os, threading, time
import forno, forno.tensor as T
from forno.codegen.compiler import Compiler
import logging

x, compiling, build = T.vector(), threading.Event(), Compiler.build

def slowly(*arguments):
    compiling.set()
    time.sleep(0.3)
    logging.getLogger("as Numba does")
    return build(*arguments)

Compiler.build = slowly
function = forno.function([x], x + 1)
threading.Thread(target=function, args=([1],)).start()
compiling.wait()
if not os.fork():
    os._exit(int(function([6])[0]))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_the_fork_waits_and_the_child_has_the_program():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120)
    assert process.stdout == "7\n", process.stderr
