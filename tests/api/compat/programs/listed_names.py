"""The lists in docs/theano.md and docs/layers.md agree with what can be imported."""

import re
import sys
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import lasagne
import pytest

import forno
from forno.compat import UnsupportedError
from forno.compat.modules import _Refused, public

DOCS = Path(__file__).resolve().parents[4] / "docs"


def rows(page, heading):
    """For each row of the first table under a heading, the names in each cell."""
    table = re.search(rf"^## {heading}\n.*?^\| ---.*?\n(.*?)\n\n", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    return [[re.findall(r"`(.*?)`", cell) for cell in line.split("|")[1:-1]] for line in table[1].splitlines()]


listed = {module: set(names) for (module,), names in rows("layers.md", "Around the layers")}
listed["forno.layers"] = {name for _, names in rows("layers.md", "forno.layers") for name in names}
for module, names in listed.items():
    ours, theirs = public(import_module(module)), getattr(lasagne, module.removeprefix("forno."))
    assert names == set(ours), names ^ set(ours)
    assert all(getattr(theirs, name) is ours[name] for name in names)

for (module,), names in rows("theano.md", "Supported"):
    for name in names:
        assert not isinstance(attrgetter(name)(import_module(module)), _Refused), name

modules = [module for name, module in sys.modules.items() if name.startswith(("theano", "lasagne"))]
stand_ins = [value for module in modules for value in vars(module).values() if isinstance(value, _Refused)]
refused = {name for names, _ in rows("theano.md", "Refused") for name in names}
assert refused == {each.__name__ for each in stand_ins}, refused ^ {each.__name__ for each in stand_ins}
for each in stand_ins:
    with pytest.raises(UnsupportedError, match=rf"forno has no [\w.]+\.{each.__name__}\. \w"):
        each()

examples = {}
for code in re.findall(r"```python\n(.*?)```", (DOCS / "layers.md").read_text(), re.DOTALL):
    exec(code, examples)
assert forno.layers.get_output(examples["GatedLayer"]((None, 2)), [[4.0, 6.0]]).eval().tolist() == [[2, 3]]
