"""The C interface, and the weight files that C, a package and forno itself all read."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save

import forno
import forno.tensor as T
from tests.support.packages import BEST, c_program, imported, output_of, run, scaler

pytestmark = pytest.mark.cpu

TABLE = 'ta"ble */ é😀\n'


def noisy():
    rows, rate, values = T.ivector("rows"), T.scalar("rate"), T.dvector("values")
    table = forno.shared(np.ones((4, 512), "float32"), TABLE)
    noise = forno.random.RandomStreams(0).uniform(table.shape)
    total = T.nnet.softmax(table[rows])[:, 0].sum()
    return {
        "step": forno.function([rows, rate], total, updates={table: table + rate * noise}),
        "look": forno.function([rows], table[rows]),
        "positive": forno.function([values], values[values > 0]),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    packages = [
        forno.compile(made(), folder / name, target=BEST) for name, made in (("noisy", noisy), ("other", scaler))
    ]
    c_program(Path(__file__).with_name("interface.c"), packages, folder / "program")
    return folder


def test_a_bad_thread_count_in_the_environment_is_refused(folder, monkeypatch):
    source = folder / "threads.c"
    source.write_text(
        '#include <stdio.h>\n#include "other.h"\n'
        'int main(void) { other_model *model; int status = other_create(&model, "other/weights.safetensors", 0, 0);\n'
        '    printf("%s", other_error(model)); return status != OTHER_ERROR_ARGUMENT; }\n'
    )
    program = c_program(source, [folder / "other"], folder / "threads")
    monkeypatch.setenv("FORNO_NUM_THREADS", "two")
    assert output_of(program, cwd=folder) == "FORNO_NUM_THREADS must be a whole number from 1 up, not 'two'"


def test_errors_states_threads_and_forks(folder):
    assert output_of(folder / "program", cwd=folder) == ""
    model = imported(folder / "noisy").Model(seed=7)
    for _ in range(50):
        model.step(np.arange(300) % 4, 0.5)
    model.save_weights(folder / "by-python.safetensors")
    assert (folder / "by-python.safetensors").read_bytes() == (folder / "walked.safetensors").read_bytes()


def test_only_the_first_state_goes_on_from_the_files_random_streams(folder):
    package, functions = imported(folder / "noisy"), noisy()
    models = [package, package.Model(), package.Model(), package.Model()]
    models[-1].load_weights(folder / "noisy/weights.safetensors")
    for step in (functions["step"], *(model.step for model in models)):
        step([0], 1)
    expected, *draws = (look([0]).tobytes() for look in (functions["look"], *(model.look for model in models)))
    assert (draws[0], draws[3], len(set(draws))) == (expected, expected, 3)


def test_a_reserved_state_never_allocates_or_makes_a_system_call(folder):
    status = run(folder / "program", "real-time", cwd=folder).returncode
    if status == 77:
        pytest.skip("this kernel does not offer strict seccomp")
    assert status == 0


def test_the_header_is_good_cplusplus(folder):
    compiler = shutil.which("c++") or pytest.skip("there is no C++ compiler")
    output_of(compiler, "-fsyntax-only", "-Wall", "-Wpedantic", "-Werror", "-x", "c++", folder / "noisy/noisy.h")


def test_weights_are_safetensors_with_a_version(folder):
    with safe_open(folder / "noisy/weights.safetensors", "np") as file:
        assert file.metadata()["forno_format"] == "1"
        assert (file.get_tensor(TABLE) == 1).all()


def misplaced(content):
    length = int.from_bytes(content[:8], "little")
    table = json.loads(content[8 : 8 + length])
    table[TABLE]["data_offsets"][0] += 4
    text = json.dumps(table).encode()
    return len(text).to_bytes(8, "little") + text + content[8 + length :]


def test_every_reader_takes_and_refuses_the_same_files(folder, tmp_path):
    twos = load_file(folder / "noisy/weights.safetensors") | {TABLE: np.full((4, 512), 2, "float32")}
    good, cut = save(twos, {"forno_format": "1"}), "is cut short, or is not a safetensors file"
    cases = [
        (good, "loaded"),
        (save(twos), "loaded"),
        (save(twos | {"more": np.zeros(3, "float16")}, {"forno_format": "1", "epoch": "3"}), "loaded"),
        (save(twos, {"forno_format": "3"}), "has weights of format 3, but this model reads formats 1 and 2"),
        (save(twos | {TABLE: np.zeros((512, 4), "float32")}), "has F32 of shape (512, 4)"),
        (save(twos | {TABLE: np.zeros((4, 512))}), "has F64 of shape (4, 512)"),
        (save({TABLE: twos[TABLE]}), "has no value for 'random_state'"),
        (misplaced(good), "gives wrong data offsets"),
        *((good[:length], cut) for length in (0, 5, 8, 30, 200, len(good) - 1)),
        (good + b"\0", cut),
        (b"<html>" * 9, cut),
    ]
    paths = [tmp_path / f"{number}.safetensors" for number in range(len(cases))]
    for path, (content, _) in zip(paths, cases, strict=True):
        path.write_bytes(content)
    by_c = output_of(folder / "program", *paths, cwd=folder).replace(TABLE, "").splitlines()
    package = imported(folder / "noisy")
    for path, (_, outcome), line in zip(paths, cases, by_c, strict=True):
        model, functions = package.Model(), noisy()
        if outcome == "loaded":
            model.load_weights(path)
            forno.load_weights(functions, path)
        else:
            for load in (model.load_weights, lambda path, functions=functions: forno.load_weights(functions, path)):
                with pytest.raises(ValueError, match=path.name) as caught:
                    load(path)
                assert outcome in str(caught.value)
        assert outcome in line
        weights = {float(line.rpartition("|")[2]), model.look([0])[0, 0], functions["look"]([0])[0, 0]}
        assert weights == {2 if outcome == "loaded" else 1}
