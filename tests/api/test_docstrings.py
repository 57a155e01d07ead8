"""Public names have NumPy-style docstrings that match their signatures, and the examples in them run."""

import doctest
import inspect
import re
from importlib import import_module

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import init, layers, nonlinearities, objectives, regularization, updates

MODULES = [
    "forno",
    "forno.estimators",
    "forno.estimators.init",
    "forno.estimators.layers",
    "forno.estimators.text",
    "forno.estimators.utils",
    "forno.init",
    "forno.layers",
    "forno.nonlinearities",
    "forno.objectives",
    "forno.onnx",
    "forno.regularization",
    "forno.tensor.nnet",
    "forno.training",
    "forno.updates",
]
# The public methods that these packages define are checked too. A method needs no example of its own.
PACKAGES_WITH_METHODS = (
    "forno.dsl.layers", "forno.dsl.shared", "forno.estimators", "forno.functions", "forno.runtime.function",
    "forno.runtime.training",
)  # fmt: skip
# Users are given instances of these, and never call the class. So its docstring lists no parameters.
NOT_CONSTRUCTED = (Exception, forno.Function, forno.SharedVariable, forno.training.History, type(forno.config))

# What an example may use without importing it.
GIVEN = {
    "np": np, "forno": forno, "T": T, "layers": layers, "updates": updates, "objectives": objectives,
    "nonlinearities": nonlinearities, "init": init, "regularization": regularization,
}  # fmt: skip


def public_objects(module_name):
    """The module's functions and classes by name. A callable instance is documented by its class."""
    module = import_module(module_name)
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    found = {}
    for name in [*names, *getattr(module, "_LAZY_FUNCTIONS", ())]:
        value = getattr(module, name)
        if callable(value):
            found.setdefault(value if inspect.isclass(value) or inspect.isroutine(value) else type(value), name)
    return {f"{module_name}.{name}": value for value, name in found.items()}


def public_methods(classes):
    """The methods to check, including those that come from private bases."""
    found = {}
    for name, cls in classes.items():
        for method_name, method in inspect.getmembers(cls, inspect.isfunction) if inspect.isclass(cls) else ():
            if not method_name.startswith("_") and method.__module__.startswith(PACKAGES_WITH_METHODS):
                found.setdefault(inspect.unwrap(method), f"{name}.{method_name}")
    return {name: method for method, name in found.items()}


def sections(docstring):
    """The text under each underlined heading. The summary is under the empty name."""
    summary, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring) + "\n", flags=re.MULTILINE)
    return {"": summary} | dict(zip(rest[::2], rest[1::2], strict=True))


def entries(section):
    """The heading and the indented description of each entry."""
    return re.findall(r"^(\S.*)\n((?:[ ].*\n|\n)*)", section, flags=re.MULTILINE)


def problems(value, is_method=False):
    """What the docstring of a function, class or method lacks. Only a method may inherit its docstring."""
    parts = sections((inspect.getdoc(value) if is_method else value.__doc__) or "")
    # The signature of a class that also defines __new__ would be that method's (*args, **kwargs).
    has_both = inspect.isclass(value) and {"__new__", "__init__"} <= vars(value).keys()
    if inspect.isclass(value) and issubclass(value, NOT_CONSTRUCTED):
        signature = inspect.Signature()
    else:
        signature = inspect.signature(value.__init__.__get__(value) if has_both else value)
    expected = list(signature.parameters)[is_method:]
    parameters = entries(parts.get("Parameters", ""))
    documented = [name.strip(" *\\") for heading, _ in parameters for name in heading.split(":")[0].split(",")]
    found = [] if parts[""].strip() else ["no summary"]
    if sorted(documented) != sorted(expected):
        found.append(f"Parameters names {documented}, but the signature has {expected}")
    found += [f"no description of {heading}" for heading, text in parameters if not text.strip()]
    returns = not inspect.isclass(value) and signature.return_annotation not in (None, "None")
    if returns and not entries(parts.get("Returns") or parts.get("Yields", "")):
        found.append("no Returns section")
    if not is_method and ">>>" not in parts.get("Examples", ""):
        found.append("no example")
    return found


def example_failures(value, name):
    """Doctest's report on the examples, which is empty if they all pass."""
    test = doctest.DocTestParser().get_doctest(value.__doc__ or "", dict(GIVEN), name, None, None)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    runner.run(test, out=report.append)
    return "".join(report)


OBJECTS = {name: value for module in MODULES for name, value in public_objects(module).items()}
# These load on first use, or are not callable.
OBJECTS |= {f"forno.{name}": getattr(forno, name) for name in ("compile", "load_weights", "save_weights")}
OBJECTS["forno.config"] = type(forno.config)
METHODS = public_methods(OBJECTS)


@pytest.mark.parametrize("name", OBJECTS | METHODS)
def test_a_public_name_is_documented(name):
    assert problems((OBJECTS | METHODS)[name], is_method=name in METHODS) == []


@pytest.mark.parametrize(
    "name", OBJECTS | {name: each for name, each in METHODS.items() if ">>>" in (each.__doc__ or "")}
)
def test_the_examples_run(name):
    if report := example_failures((OBJECTS | METHODS)[name], name):
        pytest.fail(report, pytrace=False)


COMPLETE = """Scale a number.

Parameters
----------
x : float
    The number.
factor : float, default 2
    The factor.
**options
    Ignored.

Returns
-------
float
    The scaled number.

Examples
--------
>>> float(np.multiply(3, 2))
6.0
"""


def documented_as(docstring):
    def scale(x, factor=2, **options) -> float: ...

    scale.__doc__ = docstring
    return scale


def test_a_complete_docstring_passes():
    assert problems(documented_as(COMPLETE)) == []
    assert example_failures(documented_as(COMPLETE), "scale") == ""


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("Scale a number.\n", "", "no summary"),
        ("factor : float, default 2\n    The factor.\n", "", "Parameters names"),
        ("factor :", "scale :", "Parameters names"),
        ("**options", "bias : float\n    A bias.\n**options", "Parameters names"),
        ("    The factor.\n", "", "no description of factor"),
        ("Returns\n", "Notes\n", "no Returns section"),
        (">>> ", "", "no example"),
    ],
)
def test_the_check_finds_each_omission(old, new, problem):
    (found,) = problems(documented_as(COMPLETE.replace(old, new)))
    assert found.startswith(problem)


@pytest.mark.parametrize(("old", "new", "problem"), [("6.0", "7.0", "Expected"), ("np.", "numpy.", "NameError")])
def test_a_wrong_example_fails(old, new, problem):
    assert problem in example_failures(documented_as(COMPLETE.replace(old, new)), "scale")
