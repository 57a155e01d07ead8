"""What the layer over the operating system promises on every system."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from forno.runtime import system
from forno.runtime.files import TEMPORARY_SUFFIX, read_whole, write_atomically


def test_the_machine_is_described():
    assert 1 <= system.usable_cpus() <= os.cpu_count()
    assert 1 << 26 < system.memory_left() < 1 << 48
    for level in (1, 2):
        assert system.cache_bytes(level) is None or 1 << 13 <= system.cache_bytes(level) <= 1 << 25


def test_a_save_removes_abandoned_drafts_but_not_those_being_written(tmp_path):
    abandoned, busy = (tmp_path / f".{name}{TEMPORARY_SUFFIX}" for name in ("abandoned", "busy"))
    abandoned.touch()
    with system.create_locked(str(busy), 0o666):
        write_atomically(tmp_path / "weights", [b"new"])
        assert sorted(tmp_path.iterdir()) == [busy, tmp_path / "weights"]


def test_a_save_outlasts_a_reader(tmp_path):
    (path := tmp_path / "é weights").write_bytes(b"old")
    script = "import sys, time; file = open(sys.argv[1]); print(flush=True); time.sleep(0.1)"
    with subprocess.Popen([sys.executable, "-S", "-c", script, path], stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        write_atomically(path, [b"new"])
    assert read_whole(path) == b"new"


@pytest.mark.parametrize(("name", "error"), [("absent", FileNotFoundError), (".", IsADirectoryError)])
def test_a_file_that_cannot_be_read_is_named(tmp_path, name, error):
    with pytest.raises(error) as caught:
        read_whole(str(tmp_path / name))
    assert caught.value.filename == str(tmp_path / name)


def test_a_locked_folder_makes_others_wait(tmp_path):
    def visit(_):
        with system.locked_folder(tmp_path):
            (tmp_path / "mine").mkdir()
            time.sleep(0.02)
            (tmp_path / "mine").rmdir()

    with ThreadPoolExecutor(3) as visitors:
        assert len(list(visitors.map(visit, range(6)))) == 6


def replaced_by(script, *arguments):
    replacing = "import sys; from forno.runtime.system import replace_process; replace_process(sys.argv[1:])"
    command = [sys.executable, "-c", replacing, sys.executable, "-c", script, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_replacement_gets_the_arguments_and_the_input_and_gives_the_status():
    arguments = ["two words", 'a "quote"', "", "end\\"]
    process = replaced_by("import sys; print(sys.argv[1:], input()); sys.exit(7)", *arguments)
    assert (process.communicate("typed\n")[0], process.returncode) == (f"{arguments} typed\n", 7)


def test_a_replacement_dies_with_the_process_that_was_started():
    with replaced_by("import time; time.sleep(0.2); print(flush=True); time.sleep(20); print('alive')") as process:
        process.stdout.readline()
        process.kill()
        assert process.stdout.read() == ""
