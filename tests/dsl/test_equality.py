"""`==` and `!=` compare elements, and containers still find variables."""

import copy
import pickle

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.dsl.graph import Op


def test_elements_are_compared():
    p, y = T.matrix(), T.ivector()
    labels = p.argmax(1)
    outputs = [T.mean(labels == y), labels != y, y == 1, np.array([0, 0]) == y, np.int64(0) != y, y == [0, 1]]
    outputs += [(y == y) & (y == 0), p[p == 1], T.grad(T.where(p == 0, p, 2 * p).sum(), p)[0]]
    got = forno.function([p, y], outputs)([[1, 0], [1, 0]], [0, 1])
    assert [each.tolist() for each in got] == [0.5, [0, 1], [0, 1], [1, 0], [0, 1], [1, 1], [1, 0], [1, 1], [2, 1]]


def test_containers_find_variables_and_build_no_node(monkeypatch):
    x, y, short, long = *T.vectors("x", "y"), T.constant(np.ones(2)), T.constant(np.ones(3))
    size = x.shape[0]
    monkeypatch.delattr(Op, "apply")
    items = [None, "y", 0, np.ones(4), (x, y), size, short, long, x, y]
    assert [items[4:].index(each) for each in (size, long, y)] == [1, 3, 5]
    assert y in items and y not in items[:-1] and -1 in (size, -1) and {y: 1}[y] and [x, y] != [y, x]
    assert x == x and x != y and not (x == y) and not (x != x)  # noqa: SIM201, SIM202
    assert (x == None, x != "x") == (False, True)  # noqa: E711


@pytest.mark.parametrize("text", ["x == 0", "0 != x", "x.shape[0] == 3", "x.shape == (2, 3)", "x.shape == y.shape"])
def test_a_question_about_values_is_not_answered_by_identity(text):
    with pytest.raises(TypeError, match=r"<string>:1: this comparison is symbolic.*specify_shape"):
        exec(f"assert {text}", {"x": T.matrix(), "y": T.matrix()})


def test_a_symbolic_number_is_no_condition():
    for condition in T.iscalar(), T.vector().sum(), T.vector().size % 2, T.vector(dtype="bool"):
        with pytest.raises(TypeError, match="neither true nor false"):
            bool(condition)
    assert T.constant(np.ones(3)).size and not T.constant(np.ones(0)).size


def test_known_sizes_are_compared():
    x = T.specify_shape(T.matrix(), (3, 3))
    assert x.shape[0] == 3 and x.shape[0] != 4 and x.shape[0] == x.shape[1] and not (x.shape[1] == 4)  # noqa: SIM201


def test_a_mistake_names_the_line_of_the_comparison():
    comparison = eval("a == b", {"a": T.constant(np.ones(2)), "b": np.ones(3)})
    with pytest.raises(forno.ShapeError, match="<string>:1: the operands of eq have sizes 2 and 3"):
        comparison.eval()


def test_a_comparison_is_copied_and_keeps_its_operand():
    x, array = T.vector(), np.zeros(2)
    pair = x, x == array
    array += 1
    for twin, comparison in (x, pair[1].clone()), pickle.loads(pickle.dumps(pair)), copy.deepcopy(pair):
        assert comparison.eval({twin: [0, 1]}).tolist() == [True, False]


def test_theano_compares_identity(monkeypatch):
    monkeypatch.setattr(forno.config, "strict", True)
    x, y = T.vectors(2)
    assert [x == y, x == x, x != y, x == 0] == [False, True, True, False]
    assert (x == y) is False
