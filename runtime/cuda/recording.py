"""Launches that are kept, to be started again and again."""

from __future__ import annotations

from collections.abc import Sequence

from .device import CudaGraph, Device
from .program import CudaKernel, Launch, Role, Span


class Recording:
    """A graph, which is changed in place as long as its kernels and their order stay the same."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._graph: CudaGraph | None = None
        self._needs: list[list[int]] = []
        self.launches: list[Launch] = []

    def record(self, launches: list[Launch]) -> None:
        if launches == self.launches:
            return
        old, graph, needs = self.launches, self._graph, dependencies(launches)
        self.launches, self._graph = [], None  # so that an error leaves no half-changed graph behind
        if graph and needs == self._needs and all(a.kernel is b.kernel for a, b in zip(old, launches, strict=True)):
            for number, launch in enumerate(launches):
                if launch != old[number]:
                    graph.change(number, launch)
        else:
            graph = self._device.graph(launches, needs) if launches else None
        self._graph, self._needs, self.launches = graph, needs, list(launches)

    def start(self) -> None:
        if self._graph is not None:
            self._graph.start()


class KernelTimer(Recording):
    """Runs its launches one by one, and adds up the time of each of a program's `kernels`, equal ones apart."""

    def __init__(self, device: Device, kernels: Sequence[CudaKernel], launches: list[Launch]) -> None:
        super().__init__(device)
        self.launches, self.seconds = launches, [0.0] * len(kernels)
        self._numbers = {id(kernel): number for number, kernel in enumerate(kernels)}

    def record(self, launches: list[Launch]) -> None:
        self.launches = list(launches)

    def start(self) -> None:
        for launch, seconds in zip(self.launches, self._device.timed(self.launches), strict=True):
            self.seconds[self._numbers[id(launch.kernel)]] += seconds


def dependencies(launches: Sequence[Launch]) -> list[list[int]]:
    """For each launch, the earlier ones that it must wait for, without those that it waits for through others."""
    writer: dict[int, int] = {}
    readers: dict[int, list[int]] = {}
    ancestors: list[int] = []  # sets, as bits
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
