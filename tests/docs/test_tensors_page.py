"""The page on tensors runs, and the names in its table of functions exist."""

import re
from functools import reduce

import forno.tensor as T
from tests.support import ROOT

PAGE = (ROOT / "docs/tensors.md").read_text()


def test_examples(capsys):
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {})
    assert "[-0.5 -0.5]" in capsys.readouterr().out


def test_names():
    names = re.findall(r"`([\w.]+)`", PAGE.partition("| Kind |")[2].partition("\n\n")[0])
    assert len(names) > 100
    assert all(callable(reduce(getattr, name.split("."), T)) for name in names)
