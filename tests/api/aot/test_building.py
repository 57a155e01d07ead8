"""What a build does to its folder, and what it reports."""

import os
import pickle
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import forno
from forno.aot.c import linking
from forno.aot.c.linking import BuildError
from forno.codegen.target import host_families
from tests.support.packages import BEST, build, imported, scaler

pytestmark = pytest.mark.cpu


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights_of(folder):
    return imported(folder).get_weights()["w"].tolist()


def test_a_rebuild_keeps_what_the_user_put_there(tmp_path, capsys):
    folder = tmp_path / "scaler"
    package = build(scaler(), folder)
    package.grow()
    package.save_weights(folder / "weights.safetensors")
    (folder / "notes.txt").write_text("mine")
    (folder / "scaler.h").write_text("edited")
    for _ in range(2):
        assert list(build(scaler(), folder, only=["scale"]).functions) == ["scale"]
        assert "Weights: left as they were saved" in capsys.readouterr().out
        assert weights_of(folder) == [1, 2, 3]
    assert [(folder / name).read_text() for name in ("notes.txt", "scaler.kept1.h")] == ["mine", "edited"]
    assert not list(folder.rglob("grow*"))

    saved = (folder / "weights.safetensors").read_bytes()
    build(scaler(2), folder)
    assert "Kept the old weights.safetensors as weights.kept1.safetensors" in capsys.readouterr().out
    assert (weights_of(folder), (folder / "weights.kept1.safetensors").read_bytes()) == ([0, 1], saved)


def test_untrained_weights_never_replace_trained_ones_for_good(tmp_path, capsys):
    functions = scaler()
    functions["grow"]()
    build(functions, tmp_path / "scaler")
    assert "Weights: the live values" in capsys.readouterr().out
    package = build(scaler(), tmp_path / "scaler")
    package.load_weights(tmp_path / "scaler/weights.kept1.safetensors")
    assert package.get_weights()["w"].tolist() == [1, 2, 3]


@pytest.mark.slow
def test_a_rebuild_keeps_all_weights_that_differ_once_each(tmp_path):
    for steps in (2, 1, 1, 2, 0):
        functions = scaler()
        for _ in range(steps):
            functions["grow"]()
        forno.compile(pickle.loads(pickle.dumps(functions)), tmp_path / "scaler", target=BEST)
    firsts = {path.name: load_file(path)["w"][0] for path in tmp_path.glob("scaler/*.safetensors")}
    assert firsts == {"weights.safetensors": 0, "weights.kept1.safetensors": 2, "weights.kept2.safetensors": 1}


def test_a_folder_that_is_another_package_is_refused(tmp_path):
    (tmp_path / "__init__.py").write_text("mine")
    with pytest.raises(FileExistsError, match="that no build wrote"):
        build(scaler(), tmp_path)
    assert contents(tmp_path) == {tmp_path / "__init__.py": b"mine"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["x", "timer"])
def test_a_folder_may_have_a_name_that_the_c_library_uses(tmp_path, name):
    assert build(scaler(), tmp_path / name).scale([1, 1, 2]).tolist() == [0, 1, 4]
    assert (tmp_path / name / f"{name}_net.h").exists()


def test_a_failed_build_leaves_the_old_one_whole(tmp_path, monkeypatch):
    folder = forno.compile(scaler(), tmp_path / "scaler", target=BEST)
    before = contents(folder)
    with pytest.raises(ValueError, match=r"'w' is F32 of shape \(2,\)"):
        build(scaler(2), folder, weights=folder / "weights.safetensors")
    with monkeypatch.context() as patch, pytest.raises(BuildError, match="false failed"):
        patch.setenv("CC", "false")
        build(scaler(2), folder)

    def replace(source, target, real=os.replace):
        if str(target).endswith("__init__.py"):
            raise KeyboardInterrupt
        return real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    for place in (folder, tmp_path / "new" / "scaler"):
        with pytest.raises(KeyboardInterrupt):
            build(scaler(2), place)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_zig_links_when_there_is_no_cc_and_else_the_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    with monkeypatch.context() as patch, pytest.raises(BuildError, match=r"install cc, or pip install ziglang"):
        patch.setattr(linking, "find_spec", lambda name: None)
        build(scaler(), tmp_path / "scaler")
    pytest.importorskip("ziglang")
    assert build(scaler(), tmp_path / "scaler").scale([1, 1, 2]).tolist() == [0, 1, 4]


def test_a_file_in_the_place_of_a_folder_stops_a_build_before_it_changes_anything(tmp_path):
    folder = forno.compile(scaler(), tmp_path / "scaler", target=BEST)
    shutil.rmtree(folder / "source")
    (folder / "source").write_text("mine")
    before = contents(folder)
    with pytest.raises(NotADirectoryError, match="source"):
        build(scaler(2), folder)
    assert contents(folder) == before


@pytest.mark.slow
def test_a_build_does_not_call_loaded_weights_untrained(tmp_path, capsys):
    def story(w):
        forno.compile({"total": forno.function([], w.sum())}, tmp_path / "model", target=host_families()[0])
        return capsys.readouterr().out.partition("Weights: ")[2]

    w = forno.shared(np.zeros(3, "float32"), "w")
    assert story(pickle.loads(pickle.dumps(w))).startswith("UNTRAINED")
    w.set_value([1, 2, 3])
    assert story(w).startswith("the live values, as set or loaded before")
    forno.function([], updates={(trained := forno.shared(np.zeros(3, "float32"), "w")): trained + 1})()
    assert story(pickle.loads(pickle.dumps(trained))).startswith("the live values, as set or loaded before")
