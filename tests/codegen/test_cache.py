import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from forno.codegen import cache
from tests.support.permissions import let_everyone_write


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FORNO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_entries_come_back(folder):
    cache.store(cache.key("a"), b"code")
    assert cache.load(cache.key("a")) == b"code"
    assert cache.load(cache.key("b")) is None
    assert sys.platform == "win32" or folder.stat().st_mode & 0o077 == 0


def test_parts_do_not_run_together():
    assert len({cache.key("ab", "c"), cache.key("a", "bc"), cache.key("abc"), cache.key("abc", "")}) == 4


@pytest.mark.parametrize("changed", ["forno.codegen/cpu/x.py", "forno.dsl/x.py", "numba/_version.py"])
def test_the_key_follows_sources_and_versions(tmp_path, monkeypatch, changed):
    sources = [f"forno.{folder}/__init__.py" for folder in ("codegen", "dsl", "runtime")]
    for name in (changed, *sources, "numba/_version.py", "llvmlite/_version.py", "numpy/version.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("1")
    monkeypatch.setattr(cache, "_home", tmp_path.joinpath)
    monkeypatch.setattr(cache, "_toolchain", cache._toolchain.__wrapped__)
    before = cache.key("a")
    (tmp_path / changed).write_text("2")
    assert cache.key("a") != before


def test_a_key_does_not_import_numba():
    script = "import sys; from forno.codegen.cache import key; key(); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_a_miss_and_can_be_replaced(folder, damage):
    key = cache.key("a")
    cache.store(key, b"code")
    (path,) = files(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert cache.load(key) is None
    cache.store(key, b"code")
    assert cache.load(key) == b"code"


def test_racing_writers_never_show_half_an_entry(folder):
    key, versions = cache.key("a"), [bytes([number]) * 100_000 for number in range(32)]
    with ThreadPoolExecutor(8) as writers:
        seen = list(writers.map(lambda data: cache.store(key, data) or cache.load(key), versions))
    assert set(seen) <= set(versions)
    assert len(files(folder)) == 1


def test_a_folder_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file in the way")
    cache.store(cache.key("a"), b"code")
    assert cache.load(cache.key("a")) is None


def test_the_least_recently_used_entries_go_and_other_files_stay(folder):
    first, second, third = (f"00{number}" for number in range(3))
    data = bytes(cache.FOLDER_BYTES * 2 // 5)
    for key in (first, second):
        cache.store(key, data)
    (folder / "00" / "notes.txt").write_bytes(data)
    for path in files(folder):
        os.utime(path, (0, 0))
    cache.load(first)
    cache.store(third, data)
    assert sorted(path.stem for path in files(folder)) == [first, third, "notes"]


@pytest.mark.parametrize("level", range(3), ids=["entry", "its folder", "the cache's folder"])
def test_what_other_users_can_write_is_not_loaded(folder, level):
    cache.store(key := cache.key("a"), b"code")
    (path,) = files(folder)
    let_everyone_write([path, *path.parents][level])
    with cache.watching() as misses:
        assert cache.load(key) is None
    assert "other users can write" in misses[0][1]


def test_a_shared_folder_is_not_written(folder):
    folder.mkdir()
    let_everyone_write(folder)
    assert "other users can write" in str(cache.store(cache.key("a"), b"code"))
    assert list(folder.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize(("owner", "group", "mode"), [(12345, 0, 0o755), (0, 12345, 0o775)])
def test_another_users_or_groups_folder_is_not_used(folder, owner, group, mode):
    cache.store(key := cache.key("a"), b"code")
    os.chown(folder, owner, group)
    folder.chmod(mode)
    assert cache.load(key) is None
