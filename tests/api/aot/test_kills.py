"""Builds and saves that are killed at each of their steps."""

import itertools
import os
import resource
import shutil
import signal
import sys

import pytest

import forno
from forno.aot.folder import Folder
from forno.runtime.files import write_atomically
from tests.support.packages import BEST, imported, loader_in_c, run, scaler

pytestmark = [pytest.mark.cpu, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]


def killed_at(step, action):
    """Whether `action` was killed, in a child, just before its change to a file or folder with this number."""
    if not (child := os.fork()):
        steps = itertools.count()

        def count(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            changes = writes or event in ("os.rename", "os.remove", "os.rmdir", "os.chmod")
            if changes and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(count)
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """The files of two packages that have nothing in common but the runtime."""
    made, runtime = [], None
    for functions in scaler(3), {"other": scaler(2)["scale"]}:
        folder = forno.compile(functions, tmp_path_factory.mktemp("built") / "scaler", target=BEST)
        # The runtime's many files would only repeat the same steps, so one file leads to them.
        runtime = runtime or {"_forno/__init__.py": f"__path__ = [{str(folder / '_forno')!r}]".encode()}
        made.append({name: content for name, content in files_in(folder).items() if "_forno/" not in name} | runtime)
    return made


def install(folder, files):
    Folder(folder).install(files, files["weights.safetensors"])


@pytest.mark.slow
@pytest.mark.parametrize("is_first", [False, True])
def test_a_package_is_whole_and_can_be_rebuilt_wherever_its_build_is_killed(builds, is_first, tmp_path):
    old, new = builds
    folder, seen = tmp_path / "scaler", []
    for step in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        if not is_first:
            install(folder, old)
            (folder / "scaler.h").write_text("edited")
        was_killed = killed_at(step, lambda: install(folder, new))
        if not is_first:
            assert (folder / "weights.safetensors").exists()
            assert old["weights.safetensors"] in map(type(folder).read_bytes, folder.glob("*.safetensors"))
        if (folder / "__init__.py").exists():
            package = imported(folder)
            [(name, function), *_] = package.functions.items()
            assert function([2] * (size := {"scale": 3, "other": 2}[name])).tolist() == [0, 2, 4][:size]
            seen.append(name)
        install(folder, new)
        kept = {"weights.kept1.safetensors": old["weights.safetensors"], "scaler.kept1.h": b"edited"}
        assert files_in(folder) == new | ({} if is_first else kept)
        if not was_killed:
            break
    assert [name for name, _ in itertools.groupby(seen)] == ["scale", "other"][is_first:]


def test_any_later_save_removes_the_draft_of_a_killed_one(tmp_path):
    functions = scaler()
    for step in itertools.count():
        forno.save_weights(functions, tmp_path / "other")
        assert {path.name for path in tmp_path.iterdir()} == {"other"}
        if not killed_at(step, lambda: forno.save_weights(functions, tmp_path / "other")):
            break
        forno.load_weights(functions, tmp_path / "other")
    assert step >= 3


def test_python_and_c_remove_each_others_drafts_but_none_that_is_being_written(tmp_path):
    folder = forno.compile(scaler(4000), tmp_path / "scaler", target=BEST)
    load, weights = loader_in_c(folder), shutil.copy(folder / "weights.safetensors", tmp_path / "weights")

    def drafts():
        return list(tmp_path.glob(".*draft"))

    def limit_files():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    for save in (lambda: load(weights), lambda: write_atomically(tmp_path / "note", [b""])):
        assert run(tmp_path / "scaler-loader", weights, weights, preexec_fn=limit_files).returncode == -signal.SIGXFSZ
        assert len(drafts()) == 1
        save()
        assert not drafts()

        def slowly(save=save):
            yield b"first "
            save()
            yield b"second"

        write_atomically(tmp_path / "slow", slowly())
        assert (tmp_path / "slow").read_bytes() == b"first second"
