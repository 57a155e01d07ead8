"""The attributes that convolution and pooling share: where the windows lie along each spatial dimension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from ....codegen.ir.index import Size
from ..errors import Unsupported
from ..sizes import FreeSizes

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
type Steps = Sequence[int] | None


class Windows(NamedTuple):
    """The sliding windows along one spatial dimension."""

    kernel: Size
    stride: int
    dilation: int
    before: Size  # padding
    after: Size

    @property
    def span(self) -> Size:
        return (self.kernel - 1) * self.dilation + 1

    def with_padding(self, sizes: FreeSizes, total: Size, auto_pad: str) -> Windows:
        """With `total` shared between the two ends. An odd one goes at the end for SAME_UPPER, or else in front."""
        half = sizes.apply("floordiv", total, 2)
        before = half if auto_pad == "SAME_UPPER" else total - half
        return self._replace(before=before, after=total - before)


def given_windows(kernel: Sequence[Size], strides: Steps, dilations: Steps, pads: Steps) -> list[Windows]:
    rank = len(kernel)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    if min(*strides, *dilations) < 1:
        raise ValueError("strides and dilations must be at least 1")
    return [Windows(*each) for each in zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)]


def auto_padded(sizes: FreeSizes, windows: Sequence[Windows], image: Sequence[Size], auto_pad: str) -> list[Windows]:
    """For SAME_UPPER and SAME_LOWER, the padding that gives one window for each stride that starts in the image."""
    if auto_pad not in get_args(AutoPad):
        raise Unsupported(f"auto_pad={auto_pad!r} is not supported")
    if not auto_pad.startswith("SAME"):
        return list(windows)
    totals = (
        each.span - 1 - sizes.apply("mod", size - 1, each.stride) for each, size in zip(windows, image, strict=True)
    )
    return [
        each.with_padding(sizes, sizes.apply("maximum", total, 0), auto_pad)
        for each, total in zip(windows, totals, strict=True)
    ]


def fixed_padding(windows: Sequence[Windows]) -> list[tuple[int, int]] | None:
    """The padding, if it is the plain numbers that the tensor library takes."""
    pairs = [(each.before, each.after) for each in windows]
    fixed = [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int) and min(a, b) >= 0]
    return fixed if len(fixed) == len(pairs) else None
