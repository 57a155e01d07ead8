"""The layers that Lasagne tied to one GPU library each. Here they are ordinary layers with those layers' defaults."""

from __future__ import annotations

from typing import Any

from ..dsl import init, layers, nonlinearities
from ..dsl import tensor as T
from ..dsl.layers.axes import Steps
from ..dsl.layers.base import Incoming, LayerShape
from ..dsl.layers.conv import Padding
from ..dsl.nonlinearities import Nonlinearity
from ..dsl.utils import ParamSpec
from ..dsl.variable import TensorVariable
from .convolutions import pool_mode
from .modules import Names

_TO_C01B, _TO_BC01 = (1, 2, 3, 0), (3, 0, 1, 2)  # (channels, rows, columns, batch) and back
_FLIP_POSITION = 8  # of flip_filters, among the arguments after `incoming`


class _Unflipped(layers.BaseConvLayer):
    """A convolution layer that does not flip its filters unless asked. `num_groups` follows `flip_filters`."""

    def __init__(self, incoming: Incoming, *arguments: Any, **options: Any) -> None:
        options = (
            {"flip_filters": False}
            | dict(zip(("flip_filters", "num_groups"), arguments[_FLIP_POSITION:], strict=False))
            | options
        )
        super().__init__(incoming, *arguments[:_FLIP_POSITION], **options)


class Conv2DDNNLayer(_Unflipped, layers.Conv2DLayer):
    pass


class Conv3DDNNLayer(_Unflipped, layers.Conv3DLayer):
    pass


class Conv2DMMLayer(_Unflipped, layers.Conv2DLayer):
    pass


class _CudnnModes(layers.pool._Pool):
    def _mode(self, mode: str) -> str:
        return super()._mode(pool_mode(mode))


class Pool2DDNNLayer(_CudnnModes, layers.Pool2DLayer):
    pass


class Pool3DDNNLayer(_CudnnModes, layers.Pool3DLayer):
    pass


class MaxPool2DDNNLayer(Pool2DDNNLayer):
    pass


class MaxPool3DDNNLayer(Pool3DDNNLayer):
    pass


class ShuffleBC01ToC01BLayer(layers.DimshuffleLayer):
    def __init__(self, incoming: Incoming, **kwargs: Any) -> None:
        super().__init__(incoming, _TO_C01B, **kwargs)


class ShuffleC01BToBC01Layer(layers.DimshuffleLayer):
    def __init__(self, incoming: Incoming, **kwargs: Any) -> None:
        super().__init__(incoming, _TO_BC01, **kwargs)


def _ordered(shape: LayerShape, order: tuple[int, ...]) -> LayerShape:
    return tuple(shape[axis] for axis in order)


class _MaybeBatchLast(layers.Layer):
    """Without `dimshuffle`, cuda-convnet's layers take and give the batch as their last axis.

    While it is being made, such a layer sees its input's shape in the usual order.
    """

    dimshuffle = False
    _made = False

    def _connect(self, incoming: Incoming) -> tuple[layers.Layer | None, LayerShape]:
        source, shape = super()._connect(incoming)
        return source, shape if self.dimshuffle or len(shape) != 4 else _ordered(shape, _TO_BC01)

    def _finish(self) -> None:
        self._made = True
        self.input_shape = self.input_shape if self.dimshuffle else _ordered(self.input_shape, _TO_C01B)

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        if self.dimshuffle or not self._made:
            return super().get_output_shape_for(input_shape)
        return _ordered(super().get_output_shape_for(_ordered(input_shape, _TO_BC01)), _TO_C01B)

    def get_output_for(self, input: Any, **kwargs: Any) -> TensorVariable:
        if self.dimshuffle:
            return super().get_output_for(input, **kwargs)
        return super().get_output_for(T.transpose(input, _TO_BC01), **kwargs).dimshuffle(_TO_C01B)


class Conv2DCCLayer(_MaybeBatchLast, layers.BaseConvLayer):
    """Without `dimshuffle`, `W` has the filters on its last axis too. `partial_sum` has no effect."""

    def __init__(
        self,
        incoming: Incoming,
        num_filters: int,
        filter_size: Steps,
        stride: Steps = 1,
        pad: Padding = 0,
        untie_biases: bool = False,
        W: ParamSpec | None = None,
        b: ParamSpec | None = init.Constant(0.0),  # noqa: B008
        nonlinearity: Nonlinearity | None = nonlinearities.rectify,
        dimshuffle: bool = True,
        flip_filters: bool = False,
        partial_sum: int | None = 1,
        **kwargs: Any,
    ) -> None:
        self.dimshuffle, self.partial_sum = dimshuffle, partial_sum
        filters = init.GlorotUniform(c01b=not dimshuffle) if W is None else W
        options = stride, pad, untie_biases, filters, b, nonlinearity, flip_filters
        layers.BaseConvLayer.__init__(self, incoming, num_filters, filter_size, *options, n=2, **kwargs)
        self._finish()

    def get_W_shape(self) -> tuple[int, ...]:
        channels = self.input_shape[0 if self._made and not self.dimshuffle else 1]
        shape = (self.num_filters, channels // self.num_groups, *self.filter_size)
        return shape if self.dimshuffle else _ordered(shape, _TO_C01B)

    def convolve(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return self._convolved(input, self.W if self.dimshuffle else self.W.dimshuffle(_TO_BC01))


class MaxPool2DCCLayer(_MaybeBatchLast, layers.MaxPool2DLayer):
    """Unlike the other pooling layers, it keeps the border by default."""

    def __init__(
        self,
        incoming: Incoming,
        pool_size: Steps,
        stride: Steps | None = None,
        ignore_border: bool = False,
        dimshuffle: bool = True,
        **kwargs: Any,
    ) -> None:
        self.dimshuffle = dimshuffle
        layers.MaxPool2DLayer.__init__(self, incoming, pool_size, stride, ignore_border=ignore_border, **kwargs)
        self._finish()


class NINLayer_c01b(_MaybeBatchLast, layers.NINLayer):
    """Its `W` is (num_units, channels)."""

    def __init__(
        self,
        incoming: Incoming,
        num_units: int,
        untie_biases: bool = False,
        W: ParamSpec = init.GlorotUniform(),  # noqa: B008
        *arguments: Any,
        **kwargs: Any,
    ) -> None:
        layers.NINLayer.__init__(self, incoming, num_units, untie_biases, W, *arguments, **kwargs)
        self._finish()

    def add_param(self, spec: ParamSpec, shape: Any, name: str | None = None, **tags: bool) -> Any:
        return super().add_param(spec, shape[::-1] if name == "W" else shape, name, **tags)

    def _weights(self) -> TensorVariable:
        return super()._weights().T


def names() -> dict[str, Names]:
    """Where Lasagne kept each of them."""

    def table(*kinds: type, **others: Any) -> Names:
        return {kind.__name__: kind for kind in kinds} | others

    return {
        "lasagne.layers.corrmm": table(Conv2DMMLayer),
        "lasagne.layers.cuda_convnet": table(
            *(Conv2DCCLayer, MaxPool2DCCLayer, NINLayer_c01b, ShuffleBC01ToC01BLayer, ShuffleC01BToBC01Layer),
            bc01_to_c01b=ShuffleBC01ToC01BLayer,
            c01b_to_bc01=ShuffleC01BToBC01Layer,
        ),
        "lasagne.layers.dnn": table(
            *(Conv2DDNNLayer, Conv3DDNNLayer, MaxPool2DDNNLayer, MaxPool3DDNNLayer, Pool2DDNNLayer, Pool3DDNNLayer),
            BatchNormDNNLayer=layers.BatchNormLayer,
            SpatialPyramidPoolingDNNLayer=layers.SpatialPyramidPoolingLayer,
            batch_norm_dnn=layers.batch_norm,
        ),
    }
