"""`forno compile` and `forno explain`: their messages, and what a build does to its folder."""

import os
import pickle
import re
import shutil
import sys

import pytest
from safetensors.numpy import load_file

import forno
from forno.aot.c import linking
from forno.aot.c.linking import BuildError
from tests.support import EXAMPLES
from tests.support.packages import BEST, build, imported, run, scaler

pytestmark = pytest.mark.cpu

THEANO_MODEL = """
import numpy, theano, theano.tensor as T
from sibling import SIZE
x, w = T.vector("x"), theano.shared(numpy.arange(SIZE, dtype=theano.config.floatX))
scale = theano.function([x], x * w)
grow = theano.function([], updates=[(w, w + 1)])
if __name__ == "__main__":
    raise SystemExit("this is no script")
"""


def command(*words, cwd):
    return run(sys.executable, "-m", "forno", *words, cwd=cwd)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights_of(folder):
    return imported(folder).get_weights()["w"].tolist()


def test_a_theano_file_with_chosen_functions_and_trained_weights(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/model.py").write_text(THEANO_MODEL)
    (tmp_path / "src/sibling.py").write_text("SIZE = 3")
    result = command("compile", "src/model.py", "-o", "whole", "--target", BEST, "--wheel", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Weights: UNTRAINED" in result.stdout
    assert len(list(tmp_path.glob("whole-1.0-*.whl"))) == 1
    whole = imported(tmp_path / "whole")
    whole.grow()
    whole.save_weights(tmp_path / "grown.safetensors")

    options = "-f", "scale", "--weights", "grown.safetensors", "--target", BEST
    result = command("compile", "src/model.py", "-o", "part", *options, cwd=tmp_path)
    assert re.search("Weights: from .*grown.safetensors", result.stdout), result.stderr
    part = imported(tmp_path / "part")
    assert list(part.functions) == ["scale"]
    assert (part.scale([1, 1, 1]).tolist(), part.scale([1, 1, 1]).dtype) == ([1, 2, 3], "float64")


@pytest.mark.parametrize(
    ("text", "options", "status", "message"),
    [
        (None, [], 1, "cannot find model.py"),
        ("x = 1", [], 1, "model.py defines no function at its top level"),
        ("def f():\n    return {}['key']\n\nf()", [], 1, "model.py:2: KeyError: 'key'"),
        ("\nx = (", [], 1, "model.py:2: SyntaxError"),
        ("import sys\nsys.exit(0)", [], 1, "model.py:2: SystemExit"),
        ("import forno.tensor as T\nT.ones(2) + T.ones(3)", [], 1, r"model.py:2: ShapeError: (?!model)"),
        ("import forno\nf = forno.function([], [])", ["-f", "g"], 1, "no function 'g'; there are 'f'"),
        ("import forno\nf = forno.function([], [])", ["--target", "z80"], 1, "cannot build for z80; choose from"),
        ("import forno\nf = forno.function([], [])", ["--weights", "none"], 1, "No such file.*none"),
        ("", ["-o", ""], 2, "the name is empty"),
        ("", ["--shape", "x=two"], 2, "'two' is not a whole number"),
    ],
)
def test_a_mistake_gets_a_short_message(text, options, status, message, tmp_path):
    if text is not None:
        (tmp_path / "model.py").write_text(text)
    result = command("compile", "model.py", "-o", "out", *options, cwd=tmp_path)
    assert result.returncode == status
    assert re.search(message, result.stderr.splitlines()[-1])
    assert status == 2 or len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_explain_prints_and_draws(tmp_path):
    result = command("explain", EXAMPLES / "model.py", "--batch", "20", "--picture", "graph.dot", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for pattern in [
        r"hidden +DenseLayer +\(None, 50\) +39,250",
        "39,760 parameters",
        r"function 'train', for 'x' \(20, 784\), 'y' \(20,\)",
        "dot, add, tanh",
        r"318.1 kB of variables, and [\d.]+ kB of scratch",
    ]:
        assert re.search(pattern, result.stdout)
    assert 'label="hidden.W (784, 50)"' in (tmp_path / "graph.dot").read_text()
    result = command("explain", EXAMPLES / "model.py", "-f", "predict", "--picture", "graph.png", cwd=tmp_path)
    if shutil.which("dot"):
        assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")
    else:
        assert (result.returncode, "install Graphviz" in result.stderr) == (1, True)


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
