"""A program as Python text, and its shrinking."""

import re
from dataclasses import dataclass, field, replace

HEADER = "from tests.random_graphs import *"


def names_in(text):
    return re.findall(r"\bv\d+\b", text)


@dataclass(frozen=True)
class Program:
    lines: dict  # each name's expression
    stand_ins: dict  # for a name, an argument of the same type and shape
    outputs: list
    updates: list  # each is the text of a dict
    calls: list
    options: dict = field(default_factory=dict)

    def __str__(self):
        needed = set(names_in(" ".join(self.outputs + self.updates)))
        for name in reversed(self.lines):
            if name in needed:
                needed.update(names_in(self.lines[name]))
        options = "".join(f", {key}={value!r}" for key, value in self.options.items())
        last = f"compare([{', '.join(self.outputs)}], {' | '.join(self.updates) or '{}'}, {self.calls}{options})"
        return "\n".join([HEADER, *(f"{name} = {text}" for name, text in self.lines.items() if name in needed), last])

    def run(self):
        exec(compile(str(self), "program", "exec"), {})

    def simpler(self):
        """Programs that are each one step simpler, the greatest steps first."""
        roots = self.outputs + self.updates
        if len(roots) > 1:
            yield from (replace(self, outputs=[name], updates=[]) for name in self.outputs)
        for part in ("updates", "outputs", "calls"):
            items = getattr(self, part)
            if len(items if part == "calls" else roots) > 1:
                yield from (replace(self, **{part: items[:at] + items[at + 1 :]}) for at in range(len(items)))
        for key in self.options:
            yield replace(self, options={other: value for other, value in self.options.items() if other != key})
        used = [name for name in self.lines if name in names_in(str(self))]
        if len(roots) == 1:
            yield from (replace(self, outputs=[name], updates=[]) for name in used if name not in self.outputs)
        for name in reversed(used):
            if self.lines[name] not in self.lines and self.stand_ins.get(name) not in (None, self.lines[name]):
                yield replace(self, lines=self.lines | {name: self.stand_ins[name]})
        for name in reversed(used):
            for operand in dict.fromkeys(names_in(self.lines[name])):
                yield self._bypassed(name, operand)

    def _bypassed(self, name, operand):
        def renamed(text):
            return re.sub(rf"\b{name}\b", operand, text)

        lines = {each: renamed(text) for each, text in self.lines.items() if each != name}
        return replace(self, lines=lines, outputs=[*map(renamed, self.outputs)], updates=[*map(renamed, self.updates)])


def shrunk(program, fails):
    """The simplest program to be found for which `fails` still holds."""
    tried = set()
    while True:
        for candidate in program.simpler():
            if str(candidate) not in tried and not tried.add(str(candidate)) and fails(candidate):
                program = candidate
                break
        else:
            return program
