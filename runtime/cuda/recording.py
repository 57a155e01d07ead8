"""Kernel launches that are kept as a CUDA graph, so that they can be replayed."""

from __future__ import annotations

from collections.abc import Sequence

from .device import CudaGraph, Device
from .program import CudaKernel, Launch, Role, Span

UNKNOWN = Span(-1, 0)


class Recording:
    """A graph, which is updated in place as long as its kernels and their dependencies stay the same."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.graph: CudaGraph | None = None  # None if there is nothing to launch
        self._needs: list[list[int]] = []
        self.launches: list[Launch] = []  # as they were recorded, whatever has been redirected since
        self.movable: list[Span] = []  # where the graph now finds each operand that `redirect` can move
        self._uses: list[list[tuple[int, int]]] = []  # for each of those, the launches and parameters that read it

    def record(self, launches: list[Launch], movable: Sequence[Span] = ()) -> None:
        """Make the graph run these launches. They only read the spans in `movable`, and hold those very objects."""
        old, graph = self.launches, self.graph
        needs = self._needs if launches == old else dependencies(launches)
        redirected = {number for uses in self._uses for number, _ in uses}
        self.launches, self.graph = [], None  # so that an error leaves no half-updated graph behind
        if graph and needs == self._needs and all(a.kernel is b.kernel for a, b in zip(old, launches, strict=True)):
            for number, launch in enumerate(launches):
                if launch != old[number] or number in redirected:
                    graph.change(number, launch)
        else:
            graph = self._device.graph(launches, needs) if launches else None
        self.movable, self._uses = list(movable), _uses(launches, movable)
        self.graph, self._needs, self.launches = graph, needs, list(launches)

    def redirect(self, operand: int, span: Span) -> None:
        """Point the launches that read a movable operand to other memory. No other node is touched."""
        self.movable[operand] = UNKNOWN  # in case Ctrl-C comes halfway
        if self.graph is not None:
            self.graph.redirect(self._uses[operand], span)
        self.movable[operand] = span

    def start(self) -> None:
        if self.graph is not None:
            self.graph.start()


class KernelTimer(Recording):
    """Runs its launches one by one, and adds up the time of each of a program's `kernels`."""

    def __init__(self, device: Device, kernels: Sequence[CudaKernel]) -> None:
        super().__init__(device)
        self.seconds = [0.0] * len(kernels)
        self._numbers = {id(kernel): number for number, kernel in enumerate(kernels)}  # two kernels may be equal

    def record(self, launches: list[Launch], movable: Sequence[Span] = ()) -> None:
        self.launches = list(launches)

    def start(self) -> None:
        for launch, seconds in zip(self.launches, self._device.timed(self.launches), strict=True):
            self.seconds[self._numbers[id(launch.kernel)]] += seconds


def _uses(launches: Sequence[Launch], spans: Sequence[Span]) -> list[list[tuple[int, int]]]:
    """Spans are matched by identity, since a caller may pass one array for two inputs and later two arrays."""
    uses: dict[int, list[tuple[int, int]]] = {id(span): [] for span in spans}
    for number, launch in enumerate(launches if spans else ()):
        for parameter, argument in enumerate(launch.arguments):
            if id(argument) in uses:
                uses[id(argument)].append((number, parameter))
    return [uses[id(span)] for span in spans]


def dependencies(launches: Sequence[Launch]) -> list[list[int]]:
    """For each launch, the earlier ones that it must wait for, without those that it waits for through others."""
    writer: dict[int, int] = {}
    readers: dict[int, list[int]] = {}
    ancestors: list[int] = []  # for each launch, the set of all that it waits for, as a bit mask
    found = []
    for number, (kernel, _, arguments) in enumerate(launches):
        needs = set()
        for role, span in zip(kernel.roles, arguments, strict=True):
            if isinstance(span, Span):
                needs.add(writer.get(span.address, number))
                if role is Role.READ:
                    readers.setdefault(span.address, []).append(number)
                else:
                    needs.update(readers.pop(span.address, ()))
                    writer[span.address] = number
        direct, reached = [], 0
        for need in sorted(needs - {number}, reverse=True):
            if not reached >> need & 1:
                direct.append(need)
                reached |= ancestors[need] | 1 << need
        ancestors.append(reached)
        found.append(direct)
    return found
