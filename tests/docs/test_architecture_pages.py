"""What the pages on the compiler name and quote is real."""

import re
import runpy

import numpy as np
import pytest

from tests.support import ROOT
from tests.support.plans import cpu, plan_of

ARCHITECTURE, EXTENDING = (ROOT / "docs" / f"{name}.md" for name in ("architecture", "extending"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [ARCHITECTURE, EXTENDING], ids=lambda page: page.stem)
def test_paths_exist(page):
    paths = re.findall(r"`([\w.]+/[\w./]*)`", page.read_text())
    paths += [f"docs/{name}" for name in re.findall(r"\]\((\w+\.md)\)", page.read_text())]
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_each_exercise_still_fits_the_source():
    hunks = re.findall(r"^--- (\S+)( \(new\))?\n((?:[ +].*\n)+)", "".join(blocks(EXTENDING, "diff")), re.MULTILINE)
    assert len(hunks) == EXTENDING.read_text().count("\n--- ") > 0
    for path, is_new, lines in hunks:
        context = "".join(re.findall(r"^ (.*\n)", lines, re.MULTILINE))
        assert (ROOT / path).parent.is_dir() if is_new else context in (ROOT / path).read_text(), path


def test_quoted_output_is_what_the_compiler_prints(monkeypatch, capsys):
    monkeypatch.setenv("FORNO_DEBUG_IR", "print")
    train, backend = runpy.run_path(ROOT / "examples/model.py")["train"], cpu(threads=2, family="avx512")
    plan = plan_of(train, np.zeros((20, 784), "float32"), np.zeros(20, "int32"), backend=backend)
    outputs = capsys.readouterr().err, backend.explain(plan), backend.source(plan)
    for quoted, output in zip(blocks(ARCHITECTURE, "text"), outputs, strict=True):
        remaining = (line.strip() for line in output.splitlines())
        assert [line for line in quoted.splitlines() if line != "..." and line.strip() not in remaining] == []
