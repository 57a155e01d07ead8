"""What a package's functions take and give."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import forno
import forno.tensor as T
from forno.dsl.collective import Average
from forno.dsl.evaluate import evaluate
from forno.dsl.graph import toposort
from forno.dsl.stability import stabilise
from tests.support.cases import CASES
from tests.support.expansion import expanded
from tests.support.packages import BEST, build, c_program, imported, output_of, scaler, with_numpy_alone

pytestmark = pytest.mark.cpu


def kinds_of_op(outputs):
    nodes = toposort([*outputs, *expanded(stabilise(outputs))])
    return {(type(node.op), node.op.label) for node in nodes}


@pytest.mark.slow
def test_every_op_compiles_ahead_of_time(tmp_path):
    """Enough of the table to hold each op. tests/dsl sees to it that the table leaves none out."""
    graphs = [case.graph("float32") for case in CASES]
    kinds = [kinds_of_op([result]) for result, _ in graphs]
    missing, chosen = set().union(*kinds), []
    while missing:
        best = max(range(len(graphs)), key=lambda number: len(kinds[number] & missing))
        missing -= kinds[best]
        chosen.append(graphs[best])
    functions, shapes = {}, {}
    for number, (result, values) in enumerate(chosen):
        functions[f"f{number}"] = function = forno.function(list(values), result, on_unused_input="ignore")
        function(*values.values())
        shapes |= {f"f{number}.{place}": each.shape for place, each in enumerate(values.values(), 1)}
    package = build(functions, tmp_path / "everything", shapes=shapes)
    for name, (result, values) in zip(functions, chosen, strict=True):
        got = package.functions[name](*values.values())
        assert_array_equal(got, functions[name](*values.values()), strict=True)
        assert_allclose(got, evaluate(stabilise([result]), values)[0], rtol=2e-5, atol=2e-5)


def test_calls_convert_and_complain_as_they_do_just_in_time(tmp_path):
    x, by, total = T.vector("x"), T.scalar("by"), forno.shared(np.zeros(2, "float32"), "total")
    add = forno.function([x, forno.In(by, value=2)], {"sum": total + x * by}, updates={total: total + x * by})
    package = build({"add": add, "read": forno.function([], [total])}, tmp_path / "adder")
    assert package.add([1, 2])["sum"].tolist() == [2, 4]
    assert package.add(by=1, x=np.ones(4)[::2])["sum"].tolist() == [3, 5]
    with pytest.raises(package.ShapeError, match=r"test_package.py:\d+: .* for 'x' of shape \(2,\).* got \(3,\)"):
        package.add([1, 2, 3])
    with pytest.raises(TypeError, match="'x' takes 1 dimensions"):
        package.add(1)
    with pytest.raises(ValueError, match="takes length 2"):
        package.set_weights({"total": [1, 2, 3]})
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(package.add)
    assert [package.read()[0].tolist(), package.Model().read()[0].tolist()] == [[3, 5], [0, 0]]
    assert total.get_value().tolist() == [0, 0]


def test_two_free_extents(tmp_path):
    x = T.imatrix("x")
    package = build({"sums": forno.function([x], x.sum(axis=1))}, tmp_path / "sums")
    for shape in [(rows, columns) for rows in (0, 1, 2, 64, 65) for columns in (1, 2, 64, 65, 300)]:
        values = np.arange(np.prod(shape)).reshape(shape)
        assert_array_equal(package.sums(values), values.sum(axis=1))


@pytest.mark.slow
def test_sizes_that_follow_from_extents_integers_and_data(tmp_path):
    x, index, data = T.dvector("x"), T.lscalar("index"), forno.shared(np.arange(201.0))
    place = forno.shared(0)
    functions = {
        "steps": forno.function([x], x[1:] - x[:-1]),
        "batch": forno.function([index], data[100 * index : 100 * index + 100]),
        "positive": forno.function([x], x[x > 0]),
        "next": forno.function([], data[:place], updates={place: place + 1}),
    }
    package = build(functions, tmp_path / "sizes")
    for count in range(70):
        values = np.random.default_rng(count).normal(size=count)
        assert_array_equal(package.steps(values), np.diff(values))
        assert_array_equal(package.positive(values), values[values > 0])
        assert package.next().tolist() == [*range(count)]
    assert [package.batch(each).tolist() for each in range(4)] == [[*range(100)], [*range(100, 200)], [200], []]
    assert [package.batch(each).tolist() for each in (-1, -3)] == [[], [0]]


@pytest.mark.slow
def test_shapes_come_from_the_user_or_from_a_call_when_the_graph_does_not_tell(tmp_path):
    x = T.matrix("x")
    functions = {"f": forno.function([x], (2 * x).reshape((x.shape[0], 5, 7)).sum(axis=2) / 2)}
    with pytest.raises(forno.ShapeError, match=r"cannot tell which shapes 'f' takes.*--shape"):
        build(functions, tmp_path / "folded")
    with pytest.raises(ValueError, match="no input is named 'z'"):
        build(functions, tmp_path / "folded", shapes={"x": (None, 35), "z": (1,)})
    assert not (tmp_path / "folded").exists()
    assert (build(functions, tmp_path / "folded", shapes={"x": (None, 35)}).f(np.ones((3, 35))) == 7).all()
    functions["f"](np.ones((1, 35)))
    assert (build(functions, tmp_path / "folded").f(np.ones((99, 35))) == 7).all()
    images = {"f": forno.function([x], x.reshape((-1, 5, 7)).sum(axis=2))}
    assert (build(images, tmp_path / "folded").f(np.ones((3, 35))) == 7).all()


def test_a_variable_that_changes_shape_is_refused(tmp_path):
    log = forno.shared(np.zeros(2), "log")
    with pytest.raises(forno.ShapeError, match="'grow' changes the shape of log"):
        build({"grow": forno.function([], updates={log: T.concatenate([log, log])})}, tmp_path / "logs")


def test_averaging_across_ranks_is_refused(tmp_path):
    x = T.vector("x")
    with pytest.raises(ValueError, match="'f' averages across MPI ranks"):
        build({"f": forno.function([x], Average()(x))}, tmp_path / "ranks")


def test_names_stay_text(tmp_path):
    names = ["class", "a b", "a_b", "*/", "/*??/", "trénovat", "学习", "", '"""\n\\', "free", "seed", "list", "_state"]
    functions = {}
    for number, name in enumerate(names):
        x, table = T.iscalar(name), forno.shared(np.float32([number, 0]), name)
        output = table[x]
        output.name = name
        functions[name] = forno.function([x], output)
    package = build(functions, tmp_path / "names")
    assert [package.functions[name](0) for name in names] == list(range(len(names)))
    by_attribute = [package.class_, package.a_b_, package.a_b, package.trénovat, package.学习, package.seed_]
    assert [each(0) for each in by_attribute] == [0, 1, 2, 5, 6, 10]
    assert package.functions["a b"](**{"a b": 0}) == 1
    assert set(package.get_weights()) == {name or "variable" for name in names}
    for path in (tmp_path / "names").rglob("*.py"), (tmp_path / "names").glob("*.pyi"):
        assert all(compile(each.read_bytes(), each, "exec") for each in path)
    (tmp_path / "use.c").write_text(
        '#include <stdio.h>\n#include "names.h"\n'
        "int main(void) {\n"
        "    names_model *model;\n"
        "    float first, second;\n"
        '    if (names_create(&model, "names/weights.safetensors", 1, 0)) return 1;\n'
        "    if (names_trenovat(model, 0, &first) || names_free_(model, 0, &second)) return 2;\n"
        "    if (names_f__(model, 2, &first) != NAMES_ERROR_INDEX) return 3;\n"
        '    return printf("%g %g %s", first, second, names_error(model)) < 0;\n'
        "}\n"
    )
    printed = output_of(c_program(tmp_path / "use.c", [tmp_path / "names"], tmp_path / "use"), cwd=tmp_path)
    assert printed.startswith("5 9 test_package.py:")
    assert "'*/': index 2 is out of range" in printed


@pytest.mark.parametrize("name", ["libscaler.so", "manifest.json", "weights.safetensors"])
def test_a_copy_that_was_cut_short_is_refused_by_name(tmp_path, name):
    path = forno.compile(scaler(), tmp_path / "scaler", target=BEST) / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises((ImportError, ValueError), match=f"{name} is (cut short|damaged)"):
        imported(path.parent)


def test_a_first_prediction_imports_nothing_heavy_that_it_does_not_need(tmp_path):
    forno.compile(scaler(), tmp_path / "scaler", target=BEST)
    script = (
        "import numpy; before = set(sys.modules)\n"
        "import scaler; assert scaler.scale([1, 1, 1]).tolist() == [0, 1, 2]\n"
        "print(*sys.modules.keys() - before)"
    )
    loaded = {name.removeprefix("scaler._forno.") for name in with_numpy_alone(script, tmp_path, cwd=tmp_path).split()}
    assert "runtime.cpu.executor" in loaded
    libraries = {"concurrent", "fcntl", "hashlib", "mmap", "numpy.random", "numpy.typing", "shutil", "tempfile"}
    own = {"runtime.cpu.interrupts", "runtime.package.estimator", "runtime.package.manifest", "runtime.training"}
    assert not loaded & (libraries | own)


def test_a_default_keeps_its_shape(tmp_path):
    x = T.matrix("x")
    total = forno.function([forno.In(x, value=np.zeros((0, 2)))], x.sum(axis=0))
    assert build({"total": total}, tmp_path / "totals", shapes={"x": (None, 2)}).total().tolist() == [0, 0]


def test_a_wheel_installs_and_a_package_may_move(tmp_path):
    forno.compile(scaler(), tmp_path / "scaler", target=BEST, wheel_version="2.1")
    (wheel,) = tmp_path.glob("scaler-2.1-py3-none-linux_*.whl")
    output_of(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "to", wheel)
    script = "import scaler; scaler.grow(); print(scaler.scale([1, 1, 1]).tolist())"
    assert with_numpy_alone(script, tmp_path / "to", cwd=tmp_path) == "[1.0, 2.0, 3.0]\n"
    assert imported((tmp_path / "scaler").rename(tmp_path / "moved")).scale([1, 1, 1]).tolist() == [0, 1, 2]
