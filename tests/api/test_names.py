"""What `dir`, `help`, editors and type checkers see of forno's names."""

import ast
import inspect
import subprocess
import sys

import pytest

import forno
import forno.tensor as T


def run(script):
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_dir_lists_the_lazy_names_without_loading_them():
    script = "import sys, forno; print((dir(forno), list(sys.modules)))"
    names, modules = map(set, ast.literal_eval(run(script)))
    assert {"compile", "save_weights", "load_weights", "estimators", "distributed", "compat", *forno.__all__} <= names
    assert not {"import_module", "TYPE_CHECKING", "logging"} & names
    assert not {"llvmlite", "sklearn", "mpi4py", "forno.compat", "forno.weights"} & modules


def test_help_and_a_star_import_need_no_extra():
    script = """
import pydoc, sys
sys.modules.update(sklearn=None, mpi4py=None)
from forno import *
import forno
assert (save_weights, load_weights, compat) == (forno.save_weights, forno.load_weights, forno.compat)
assert compile is __builtins__.compile
assert "save_weights(" in pydoc.render_doc(forno, renderer=pydoc.plaintext)
for statement, kind in [("forno.estimators", AttributeError), ("from forno import distributed", ImportError)]:
    try:
        exec(statement)
    except kind as error:
        print(error)
"""
    first, second = run(script).splitlines()
    assert "pip install scikit-learn" in first
    assert "pip install mpi4py" in second


def test_every_method_has_a_docstring_and_named_parameters():
    members = {name: getattr(T.TensorVariable, name) for name in dir(T.TensorVariable) if not name.startswith("_")}
    methods = {name: member for name, member in members.items() if callable(member) or isinstance(member, property)}
    assert {"sum", "reshape", "shape", "exp", "eval"} <= methods.keys()
    assert [name for name, method in methods.items() if not method.__doc__] == []
    for method in filter(callable, methods.values()):
        assert inspect.getfullargspec(method).varkw is None


def test_a_method_has_the_signature_of_its_function():
    x = T.matrix()
    assert list(inspect.signature(x.sum).parameters) == ["axis", "dtype", "keepdims", "acc_dtype"]
    assert x.sum.__doc__ == T.sum.__doc__
    with pytest.raises(TypeError, match=r"sum\(\) got an unexpected keyword argument 'axes'"):
        x.sum(axes=0)


@pytest.mark.parametrize("name", ["exp", "floor", "sign", "maximum", "eq", "bitwise_and"])
def test_an_editor_finds_the_docstring_in_the_source(name):
    function = getattr(T, name)
    (definition,) = ast.parse(inspect.getsource(function)).body
    assert (definition.name, ast.get_docstring(definition)) == (function.__name__, function.__doc__)
