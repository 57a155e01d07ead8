"""Files and processes on Linux and macOS."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from io import BufferedReader, BufferedWriter
from typing import NoReturn

assert sys.platform != "win32"

PRIVACY_ADVICE = "Use `chmod go-w`"


def rename(source: str | os.PathLike[str], destination: str | os.PathLike[str]) -> None:
    os.replace(source, destination)


def open_to_read(path: str | os.PathLike[str]) -> BufferedReader:
    return open(path, "rb")


def create_locked(path: str, mode: int) -> BufferedWriter:
    """A new file, which `remove_unless_locked` leaves alone while it is open. Its mode is `mode`, less the umask."""
    import fcntl  # here, so that a package that only predicts starts sooner

    file = open(path, "xb", opener=partial(os.open, mode=mode))  # noqa: SIM115
    with suppress(OSError):  # some file systems have no locks
        fcntl.flock(file, fcntl.LOCK_EX)
    return file


def remove_unless_locked(path: str) -> None:
    """Raises OSError if the file is locked."""
    import fcntl

    with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.remove(path)


@contextmanager
def locked_folder(path: os.PathLike[str]) -> Iterator[None]:
    """Keeps waiting whoever else asks for this lock. A process that is killed loses it."""
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        with suppress(OSError):  # some file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def copy_permissions(source: str | os.PathLike[str], destination: str) -> None:
    os.chmod(destination, os.stat(source).st_mode & 0o777)


def others_can_write(file: os.PathLike[str] | int) -> bool:
    """Whether anyone but this user and root can change a file or a folder, given by path or by descriptor."""
    status = os.stat(file)
    if status.st_uid not in (os.geteuid(), 0) or status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _is_own_group(status.st_gid)


@cache
def _is_own_group(number: int) -> bool:
    """Whether the group is this user's alone. Many systems make one, and let it write every new folder."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    is_named_alike = (group.gr_gid, group.gr_name) == (user.pw_gid, user.pw_name)
    return is_named_alike and number != 0 and set(group.gr_mem) <= {user.pw_name}  # containers put users in group 0


def replace_process(command: Sequence[str]) -> NoReturn:
    """Run `command` in this process's place, with its streams, signals and exit status."""
    os.execv(command[0], list(command))
