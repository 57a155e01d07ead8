"""The log names the cause of each compilation."""

import numpy as np

import forno
import forno.tensor as T
from forno.codegen import cache
from forno.jit import cpu


def test_the_log_says_why_the_cache_missed(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "forno")

    def reason(shape=(2, 3), operation=T.neg, device="cpu", **environment):
        caplog.clear()
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        x = T.TensorType("int16", [False, False])()
        forno.function([x], operation(x), device=device)(np.zeros(shape, "int16"))
        cpu._library.cache_clear()  # as in a new process
        return "".join(record.getMessage().partition("because ")[2] for record in caplog.records)

    assert reason(FORNO_CACHE_DIR=tmp_path, FORNO_NUM_THREADS=1) == "the cache holds no earlier program from this line"
    assert reason((3, 3)) == ""
    assert reason(FORNO_NUM_THREADS=2) == "the number of threads changed from 1 to 2"
    assert reason((2, 4)) == "the arguments' shapes changed from [(2, 3)] to [(2, 4)]"
    assert reason(operation=T.invert).startswith("the graph changed")
    assert reason(device="cuda-emulator").endswith("to a GPU")
    monkeypatch.setattr(cache, "_toolchain", lambda: b"another version")
    assert reason().startswith("the hash of forno and its libraries changed")
    programs = [path for path in tmp_path.rglob("*.forno") if b"forno.codegen.build" in path.read_bytes()]
    for path in programs:
        path.write_bytes(b"cut short")
    assert reason() == "its entry in the cache was damaged"
    for path in programs:
        path.unlink()
    assert reason() == "its entry has been dropped from the cache"
    assert reason(FORNO_CACHE_DIR=next(tmp_path.rglob("*.forno")) / "within a file").startswith("the cache cannot be")
