"""What test_emulated.py has another platform's Python do. `python -m tests.platforms.guest ACTION ...` prints JSON."""

import ctypes
import importlib
import json
import sys
import zipfile
from pathlib import Path

import numpy as np


def just_in_time():
    from tests.support.deployed import MODELS, reference

    return {name: reference(name) for name in MODELS}


def mach_o():
    from tests.platforms.mach_o import load_as_a_mac_would

    load_as_a_mac_would()
    return just_in_time()


def installed(wheel):
    """The losses from a package and from its C library, with no forno. `batches.npz` lies beside the wheel."""
    folder = Path(wheel).with_name("installed")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    sys.path.insert(0, str(folder))
    package, data = importlib.import_module("steps"), np.load(Path(wheel).with_name("batches.npz"))
    batches = {name: (data[f"{name}.x"], data[f"{name}.y"]) for name in package.functions}
    steps = range(int(data["steps"]))
    in_python = {name: [float(package.functions[name](*batch)) for _ in steps] for name, batch in batches.items()}
    in_c = _through_c(folder / "steps", batches, steps)
    assert "forno" not in sys.modules
    return [in_python, in_c]


def _through_c(folder, batches, steps):
    """Each model goes on from a file that the one before it saved over."""
    (name,) = json.loads((folder / "manifest.json").read_bytes())["checksums"]
    library, state, loss, losses = ctypes.CDLL(str(folder / name)), ctypes.c_void_p(), ctypes.c_float(), {}
    library.steps_error.restype = ctypes.c_char_p

    def check(status):
        assert not status, library.steps_error(state)

    (saves := folder / "é saves").mkdir()
    (saves / ".abandoned.forno-draft").touch()
    saved = bytes(saves / "saved.safetensors")
    check(library.steps_create(ctypes.byref(state), bytes(folder / "weights.safetensors"), 0, ctypes.c_int64(0)))
    for name, batch in batches.items():
        losses[name] = []
        for step in steps:
            check(library[f"steps_{name}"](state, *(each.ctypes for each in batch), ctypes.byref(loss)))
            losses[name].append(loss.value)
            if step == len(steps) // 2:
                check(library.steps_save(state, saved))
                library.steps_free(state)
                check(library.steps_create(ctypes.byref(state), saved, 2, ctypes.c_int64(0)))
    assert [each.name for each in saves.iterdir()] == ["saved.safetensors"]
    for action in (library.steps_load, library.steps_save):
        assert action(state, bytes(saves / "absent" / "file"))
        assert b"No such file" in library.steps_error(state)
    return losses


def rebuilt(folder, newer):
    """What a package computes before and after the build in `newer` replaces it, while its library is loaded."""
    from forno.aot.folder import Folder
    from tests.support.packages import imported

    folder, newer = Path(folder), Path(newer)
    old = imported(folder)
    names = ["manifest.json", *json.loads((newer / "manifest.json").read_bytes())["files"]]
    files = {name: (newer / name).read_bytes() for name in names}
    Folder(folder).install(files, files["weights.safetensors"])
    return [imported(folder).scale([1, 1]).tolist(), old.scale([1, 1, 1]).tolist()]


if __name__ == "__main__":
    action, *arguments = sys.argv[1:]
    print(json.dumps({each.__name__: each for each in (just_in_time, mach_o, installed, rebuilt)}[action](*arguments)))
