"""The size of mlp_small's library, and the time from NumPy's import to a compiled package's first prediction."""

import platform
import runpy
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import forno
from forno.aot.build import TARGETS

MODEL = Path(__file__).resolve().parents[1] / "examples" / "model.py"
STARTS = 15
START = """
import time, numpy
sample, start = numpy.ones((1, 784), "float32"), time.perf_counter()
from digits import predict
predict(sample)
print(time.perf_counter() - start)
"""


def main() -> None:
    names = runpy.run_path(str(MODEL))
    functions = {"train": names["train"], "predict": names["predict"]}
    with tempfile.TemporaryDirectory() as folder:
        for target in (*TARGETS[platform.machine()], None):
            package = forno.compile(functions, Path(folder, "digits"), target=target, quiet=True)
            print(f"library, {target or 'default'}: {(package / 'libdigits.so').stat().st_size / 1000:.0f} kB")
        times = [float(subprocess.check_output([sys.executable, "-c", START], cwd=folder)) for _ in range(STARTS)]
    print(f"import to first prediction, beyond NumPy: {statistics.median(times) * 1000:.1f} ms (median of {STARTS})")


if __name__ == "__main__":
    main()
