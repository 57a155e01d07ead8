"""Whatever forno saves, in Python, goes through one function. tests/api/aot tries the C library's."""

import errno
import os
import threading

import pytest

from forno.runtime.files import write_atomically
from tests.support.marks import needs_posix


@needs_posix
def test_a_link_is_followed_and_a_private_file_stays_private(tmp_path):
    real, link = tmp_path / "é 'real'", tmp_path / "latest"
    link.symlink_to(real.name)
    write_atomically(link, [b"old"])
    real.chmod(0o600)
    write_atomically(link, [b"new"])
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, b"new", 0o600)
    assert sorted(tmp_path.iterdir()) == [link, real]


@needs_posix
def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=write_atomically, args=(pipe, [b"a", b"b"]), daemon=True).start()
    assert (pipe.read_bytes(), pipe.is_fifo()) == (b"ab", True)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path, failure):
    def pieces():
        yield b"new"
        raise failure

    (path := tmp_path / "weights").write_bytes(b"old")
    with pytest.raises(type(failure)) as caught:
        write_atomically(path, pieces())
    assert getattr(caught.value, "filename", str(path)) == str(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_folders_name_makes_no_file(tmp_path):
    with pytest.raises(IsADirectoryError):
        write_atomically(f"{tmp_path}/runs/", [b""])
    assert not list(tmp_path.iterdir())
