"""Convolution layers, on inputs of shape (batch, channels, *spatial dimensions)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import init, nonlinearities
from .. import tensor as T
from ..nonlinearities import Nonlinearity
from ..primitives.windows import windows
from ..tensor import nnet
from ..utils import ParamSpec, as_tuple, int_types
from ..variable import TensorVariable
from .axes import Steps, count_spatial_dims, per_spatial_dim
from .base import Incoming, Layer, LayerShape

__all__ = [
    "BaseConvLayer",
    "Conv1DLayer",
    "Conv2DLayer",
    "Conv3DLayer",
    "Deconv2DLayer",
    "Deconv3DLayer",
    "DilatedConv2DLayer",
    "LocallyConnected2DLayer",
    "TransposedConv1DLayer",
    "TransposedConv2DLayer",
    "TransposedConv3DLayer",
]

Padding = str | Steps


def _zeros(pad: str | int, filter_size: int) -> int:
    """How many zeros lie on each side."""
    zeros = {"valid": 0, "same": filter_size // 2, "full": filter_size - 1}.get(pad) if isinstance(pad, str) else pad
    if not isinstance(zeros, int_types):
        raise ValueError(f"Invalid pad: {pad!r} is not 'valid', 'same', 'full' or an integer")
    return int(zeros)


def conv_output_length(input_length: Any, filter_size: int, stride: int, pad: str | int = 0) -> Any:
    """The size of a convolution's result along one axis, or None if the input's is None."""
    if input_length is None:
        return None
    return (
        input_length - 1 if pad == "same" else input_length + 2 * _zeros(pad, filter_size) - filter_size
    ) // stride + 1


def conv_input_length(output_length: Any, filter_size: int, stride: int, pad: str | int = 0) -> Any:
    """The smallest input size that gives a result of this size, or None if that is None."""
    if output_length is None:
        return None
    return (output_length - 1) * stride + filter_size - 2 * _zeros(pad, filter_size)


class BaseConvLayer(Layer):
    """The base class of convolution layers: ``nonlinearity(convolve(input) + b)``.

    Maps (batch, channels, ...) to (batch, num_filters, ...). With p zeros on each side, a spatial size s becomes
    ``(s + 2 * p - dilation * (filter_size - 1) - 1) // stride + 1``. A subclass defines `convolve`, and `get_W_shape`
    if its kernels have another layout.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_filters : int
        The number of output channels.
    filter_size : int or tuple of int
        The size of the kernel: one number for all spatial dimensions, or one for each.
    stride : int or tuple of int, default 1
        The step between neighbouring windows.
    pad : int, tuple of int, "valid", "same" or "full", default 0
        The zeros added to both sides of each spatial dimension. "valid" adds none. "same" adds half the dilated kernel
        size, rounded down, and needs that size to be odd. "full" adds one less than that size.
    untie_biases : bool, default False
        Whether each spatial position of the output has its own bias. The spatial sizes must then be fixed.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights. An expression, such as another layer's `W`, is used as it is, which ties the weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    flip_filters : bool, default True
        True reverses the kernel along each spatial dimension, which is a true convolution. False computes a
        cross-correlation, as PyTorch and Keras do, so use False with their weights.
    num_groups : int, default 1
        The number of groups of channels that are convolved separately. It must divide the input channels and
        `num_filters`.
    n : int or None, default None
        The number of spatial dimensions, or None to take it from the input.
    dilation : int or tuple of int, default 1
        The spacing between kernel positions.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W : shared variable of shape (num_filters, channels // num_groups, *filter_size)
        The kernels, laid out as in PyTorch.
    b : shared variable of shape (num_filters,), or None
        The bias. With `untie_biases`, the output's spatial sizes follow `num_filters`.

    Examples
    --------
    >>> class Correlation(layers.BaseConvLayer):
    ...     def convolve(self, input, **kwargs):
    ...         return T.nnet.conv2d(input, self.W, filter_flip=False)
    >>> Correlation(layers.InputLayer((None, 3, 8, 8)), 16, 3).output_shape
    (None, 16, 6, 6)
    """

    def __init__(
        self,
        incoming: Incoming,
        num_filters: int,
        filter_size: Steps,
        stride: Steps = 1,
        pad: Padding = 0,
        untie_biases: bool = False,
        W: ParamSpec = init.GlorotUniform(),
        b: ParamSpec | None = init.Constant(0.0),
        nonlinearity: Nonlinearity | None = nonlinearities.rectify,
        flip_filters: bool = True,
        num_groups: int = 1,
        n: int | None = None,
        dilation: Steps = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.n = count_spatial_dims(self, n)
        self.num_filters = num_filters
        self.filter_size = per_spatial_dim(self, filter_size, "filter_size")
        self.stride = per_spatial_dim(self, stride, "stride")
        self.dilation = per_spatial_dim(self, dilation, "dilation")
        self.pad = self._padding(pad)
        self.untie_biases = untie_biases
        self.nonlinearity = self._activation(nonlinearity)
        self.flip_filters = flip_filters
        self.num_groups = num_groups
        if (channels := self.input_shape[1]) is None:
            raise self._misfit(f"it needs a fixed number of channels, but its input has shape {self.input_shape}")
        if num_groups < 1 or channels % num_groups or num_filters % num_groups:
            raise self._misfit(
                f"num_groups={num_groups} must evenly divide {channels} channels and {num_filters} filters"
            )
        # A subclass's own shape rule may need attributes that it has not set yet.
        if type(self).get_output_shape_for.__module__ == __name__:
            self.get_output_shape_for(self.input_shape)
        self.W = self.add_param(W, self.get_W_shape(), name="W")
        sizes = self.output_shape[2:] if untie_biases and b is not None else ()
        if None in sizes:
            raise self._misfit(f"untied biases need a fixed size, but its input has shape {self.input_shape}")
        self.b = None if b is None else self.add_param(b, (num_filters, *sizes), name="b", regularizable=False)

    def _padding(self, pad: Padding) -> str | tuple[int, ...]:
        if not isinstance(pad, str) or pad == "valid":
            return per_spatial_dim(self, 0 if isinstance(pad, str) else pad, "pad", least=0)
        if pad not in ("same", "full"):
            raise ValueError(f"{self._origin}: padding is 'valid', 'same', 'full' or numbers, not {pad!r}")
        if pad == "same" and any(span % 2 == 0 for span in self._spans):
            raise NotImplementedError(
                f"{self._origin}: 'same' padding needs an odd filter size, not {self.filter_size}"
            )
        return pad

    @property
    def _spans(self) -> tuple[int, ...]:
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.filter_size, self.dilation, strict=True))

    def _spatial_sizes(self, rule: Callable[..., Any], sizes: LayerShape, pad: Padding) -> LayerShape:
        return tuple(
            map(
                rule,
                sizes,
                self._spans,
                self.stride,
                (pad,) * self.n if isinstance(pad, str) else as_tuple(pad, self.n),
                strict=False,
            )
        )

    def get_W_shape(self) -> tuple[int, ...]:
        """Compute the shape of the kernels.

        Returns
        -------
        tuple of int
            The shape with which `W` is created.
        """
        return (self.num_filters, self.input_shape[1] // self.num_groups, *self.filter_size)

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        sizes = self._spatial_sizes(conv_output_length, input_shape[2:], self.pad)
        if any(isinstance(length, int_types) and length < 1 for length in sizes):
            raise self._misfit(
                f"a filter of size {self._spans} is larger than its image of size {input_shape[2:]} with pad={self.pad}"
            )
        return (input_shape[0], self.num_filters, *sizes)

    def convolve(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        """Build the convolution alone, without the bias and the nonlinearity.

        Parameters
        ----------
        input : TensorVariable
            The input, of shape (batch, channels, ...).
        **kwargs
            The keywords that `get_output` was given.

        Returns
        -------
        TensorVariable
            An expression of the layer's output shape.
        """
        raise NotImplementedError(f"{self._origin}: {type(self).__name__} does not define convolve")

    def _convolved(self, input: TensorVariable, filters: TensorVariable) -> TensorVariable:
        return nnet.convolve(input, filters, self.stride, self.pad, self.dilation, self.num_groups, self.flip_filters)

    def get_output_for(self, input: Any, **kwargs: Any) -> TensorVariable:
        activation = self.convolve(input, **kwargs)
        if self.b is not None:
            activation = activation + T.shape_padright(T.shape_padleft(self.b), 0 if self.untie_biases else self.n)
        return self.nonlinearity(activation)


class _Conv(BaseConvLayer):
    n: int
    convolution: Callable[..., TensorVariable]

    def __init__(
        self,
        incoming: Incoming,
        num_filters: int,
        filter_size: Steps,
        stride: Steps = 1,
        pad: Padding = 0,
        untie_biases: bool = False,
        W: ParamSpec = init.GlorotUniform(),
        b: ParamSpec | None = init.Constant(0.0),
        nonlinearity: Nonlinearity | None = nonlinearities.rectify,
        flip_filters: bool = True,
        convolution: Callable[..., TensorVariable] | None = None,
        **kwargs: Any,
    ) -> None:
        options = stride, pad, untie_biases, W, b, nonlinearity, flip_filters
        super().__init__(incoming, num_filters, filter_size, *options, n=self.n, **kwargs)
        if convolution not in (None, self.convolution):
            self.convolution = convolution

    def convolve(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        padding = "half" if self.pad == "same" else self.pad
        options: dict[str, Any] = {"border_mode": padding, "subsample": self.stride, "filter_flip": self.flip_filters}
        # A user's own `convolution` need not know these two.
        options |= {"num_groups": self.num_groups} if self.num_groups > 1 else {}
        options |= {"filter_dilation": self.dilation} if max(self.dilation) > 1 else {}
        return self.convolution(input, self.W, self.input_shape, self.get_W_shape(), **options)


class Conv1DLayer(_Conv):
    """A 1D convolution with a bias and an activation, which is ReLU by default.

    Maps (batch, channels, length) to (batch, num_filters, ...): channels come first. With p zeros on each side, a
    spatial size s becomes ``(s + 2 * p - dilation * (filter_size - 1) - 1) // stride + 1``. Unlike in PyTorch and
    Keras, the kernels are flipped by default.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_filters : int
        The number of output channels.
    filter_size : int or tuple of int
        The size of the kernel: one number for all spatial dimensions, or one for each.
    stride : int or tuple of int, default 1
        The step between neighbouring windows.
    pad : int, tuple of int, "valid", "same" or "full", default 0
        The zeros added to both sides of each spatial dimension. "valid" adds none. "same" adds half the dilated kernel
        size, rounded down, and needs that size to be odd. "full" adds one less than that size.
    untie_biases : bool, default False
        Whether each spatial position of the output has its own bias. The spatial sizes must then be fixed.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights. An expression, such as another layer's `W`, is used as it is, which ties the weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    flip_filters : bool, default True
        True reverses the kernel along each spatial dimension, which is a true convolution. False computes a
        cross-correlation, as PyTorch and Keras do, so use False with their weights.
    convolution : callable or None, default None
        A replacement for `nnet.conv1d`. It is called with the input, `W` and their two shapes, and the keywords
        `border_mode`, `subsample` and `filter_flip`; also `num_groups` and `filter_dilation` if these exceed 1.
    **kwargs
        `num_groups` (int, default 1) splits the channels into groups that are convolved separately, and must divide the
        input channels and `num_filters`. `dilation` (int or tuple of int, default 1) is the spacing between kernel
        positions. `name` (str) labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W : shared variable of shape (num_filters, channels // num_groups, *filter_size)
        The kernels, laid out as in PyTorch.
    b : shared variable of shape (num_filters,), or None
        The bias. With `untie_biases`, the output's spatial sizes follow `num_filters`.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8))
    >>> net = layers.Conv1DLayer(net, num_filters=16, filter_size=3, stride=2, pad="same")
    >>> net.output_shape, net.W.get_value().shape
    ((None, 16, 4), (16, 3, 3))
    """

    n, convolution = 1, staticmethod(nnet.conv1d)


class Conv2DLayer(_Conv):
    """A 2D convolution with a bias and an activation, which is ReLU by default.

    Maps (batch, channels, height, width) to (batch, num_filters, ...): channels come first. With p zeros on each side,
    a spatial size s becomes ``(s + 2 * p - dilation * (filter_size - 1) - 1) // stride + 1``. Unlike in PyTorch and
    Keras, the kernels are flipped by default.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_filters : int
        The number of output channels.
    filter_size : int or tuple of int
        The size of the kernel: one number for all spatial dimensions, or one for each.
    stride : int or tuple of int, default 1
        The step between neighbouring windows.
    pad : int, tuple of int, "valid", "same" or "full", default 0
        The zeros added to both sides of each spatial dimension. "valid" adds none. "same" adds half the dilated kernel
        size, rounded down, and needs that size to be odd. "full" adds one less than that size.
    untie_biases : bool, default False
        Whether each spatial position of the output has its own bias. The spatial sizes must then be fixed.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights. An expression, such as another layer's `W`, is used as it is, which ties the weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    flip_filters : bool, default True
        True reverses the kernel along each spatial dimension, which is a true convolution. False computes a
        cross-correlation, as PyTorch and Keras do, so use False with their weights.
    convolution : callable or None, default None
        A replacement for `nnet.conv2d`. It is called with the input, `W` and their two shapes, and the keywords
        `border_mode`, `subsample` and `filter_flip`; also `num_groups` and `filter_dilation` if these exceed 1.
    **kwargs
        `num_groups` (int, default 1) splits the channels into groups that are convolved separately, and must divide the
        input channels and `num_filters`. `dilation` (int or tuple of int, default 1) is the spacing between kernel
        positions. `name` (str) labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W : shared variable of shape (num_filters, channels // num_groups, *filter_size)
        The kernels, laid out as in PyTorch.
    b : shared variable of shape (num_filters,), or None
        The bias. With `untie_biases`, the output's spatial sizes follow `num_filters`.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.Conv2DLayer(net, num_filters=16, filter_size=3, stride=2, pad="same")
    >>> net.output_shape, net.W.get_value().shape
    ((None, 16, 4, 4), (16, 3, 3, 3))
    """

    n, convolution = 2, staticmethod(nnet.conv2d)


class Conv3DLayer(_Conv):
    """A 3D convolution with a bias and an activation, which is ReLU by default.

    Maps (batch, channels, depth, height, width) to (batch, num_filters, ...): channels come first. With p zeros on each
    side, a spatial size s becomes ``(s + 2 * p - dilation * (filter_size - 1) - 1) // stride + 1``. Unlike in PyTorch
    and Keras, the kernels are flipped by default.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_filters : int
        The number of output channels.
    filter_size : int or tuple of int
        The size of the kernel: one number for all spatial dimensions, or one for each.
    stride : int or tuple of int, default 1
        The step between neighbouring windows.
    pad : int, tuple of int, "valid", "same" or "full", default 0
        The zeros added to both sides of each spatial dimension. "valid" adds none. "same" adds half the dilated kernel
        size, rounded down, and needs that size to be odd. "full" adds one less than that size.
    untie_biases : bool, default False
        Whether each spatial position of the output has its own bias. The spatial sizes must then be fixed.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights. An expression, such as another layer's `W`, is used as it is, which ties the weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    flip_filters : bool, default True
        True reverses the kernel along each spatial dimension, which is a true convolution. False computes a
        cross-correlation, as PyTorch and Keras do, so use False with their weights.
    convolution : callable or None, default None
        A replacement for `nnet.conv3d`. It is called with the input, `W` and their two shapes, and the keywords
        `border_mode`, `subsample` and `filter_flip`; also `num_groups` and `filter_dilation` if these exceed 1.
    **kwargs
        `num_groups` (int, default 1) splits the channels into groups that are convolved separately, and must divide the
        input channels and `num_filters`. `dilation` (int or tuple of int, default 1) is the spacing between kernel
        positions. `name` (str) labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W : shared variable of shape (num_filters, channels // num_groups, *filter_size)
        The kernels, laid out as in PyTorch.
    b : shared variable of shape (num_filters,), or None
        The bias. With `untie_biases`, the output's spatial sizes follow `num_filters`.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8, 8))
    >>> net = layers.Conv3DLayer(net, num_filters=16, filter_size=3, stride=2, pad="same")
    >>> net.output_shape, net.W.get_value().shape
    ((None, 16, 4, 4, 4), (16, 3, 3, 3, 3))
    """

    n, convolution = 3, staticmethod(nnet.conv3d)


class DilatedConv2DLayer(BaseConvLayer):
    """A dilated 2D convolution with stride 1, a bias and by default ReLU.

    Maps (batch, channels, height, width) to (batch, num_filters, ...). With p zeros on each side, a spatial size s
    becomes ``s + 2 * p - dilation * (filter_size - 1)``. `Conv2DLayer` also takes `dilation`; this layer differs from
    it in the layout of `W` and in not flipping the kernels by default.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_filters : int
        The number of output channels.
    filter_size : int or tuple of int
        The size of the kernel: one number for all spatial dimensions, or one for each.
    dilation : int or tuple of int, default 1
        The spacing between kernel positions.
    pad : int, tuple of int, "valid", "same" or "full", default 0
        The zeros added to both sides of each spatial dimension. "valid" adds none. "same" adds half the dilated kernel
        size, rounded down, and needs that size to be odd. "full" adds one less than that size.
    untie_biases : bool, default False
        Whether each spatial position of the output has its own bias. The spatial sizes must then be fixed.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights. An expression, such as another layer's `W`, is used as it is, which ties the weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    flip_filters : bool, default False
        True reverses the kernel along each spatial dimension, which is a true convolution. False computes a
        cross-correlation, as PyTorch and Keras do, so use False with their weights.
    **kwargs
        `num_groups` (int, default 1) splits the channels into groups that are convolved separately, and must divide the
        input channels and `num_filters`. `name` (str) labels the layer in error messages and prefixes the names of its
        parameters.

    Attributes
    ----------
    W : shared variable of shape (channels // num_groups, num_filters, *filter_size)
        The kernels. The first two axes are swapped compared with `Conv2DLayer` and PyTorch.
    b : shared variable of shape (num_filters,), or None
        The bias. With `untie_biases`, the output's spatial sizes follow `num_filters`.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.DilatedConv2DLayer(net, num_filters=16, filter_size=3, dilation=2)
    >>> net.output_shape, net.W.get_value().shape
    ((None, 16, 4, 4), (3, 16, 3, 3))
    """

    def __init__(
        self,
        incoming: Incoming,
        num_filters: int,
        filter_size: Steps,
        dilation: Steps = 1,
        pad: Padding = 0,
        untie_biases: bool = False,
        W: ParamSpec = init.GlorotUniform(),
        b: ParamSpec | None = init.Constant(0.0),
        nonlinearity: Nonlinearity | None = nonlinearities.rectify,
        flip_filters: bool = False,
        **kwargs: Any,
    ) -> None:
        options = pad, untie_biases, W, b, nonlinearity, flip_filters
        super().__init__(incoming, num_filters, filter_size, 1, *options, n=2, dilation=dilation, **kwargs)

    def get_W_shape(self) -> tuple[int, ...]:
        return (self.input_shape[1] // self.num_groups, self.num_filters, *self.filter_size)

    def convolve(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return self._convolved(input, self.W.swapaxes(0, 1))


class _TransposedConv(BaseConvLayer):
    n: int

    def __init__(
        self,
        incoming: Incoming,
        num_filters: int,
        filter_size: Steps,
        stride: Steps = 1,
        crop: Padding = 0,
        untie_biases: bool = False,
        W: ParamSpec = init.GlorotUniform(),
        b: ParamSpec | None = init.Constant(0.0),
        nonlinearity: Nonlinearity | None = nonlinearities.rectify,
        flip_filters: bool = False,
        output_size: Steps | TensorVariable | None = None,
        **kwargs: Any,
    ) -> None:
        as_given = output_size is None or isinstance(output_size, TensorVariable)
        self.output_size: Any = output_size if as_given else as_tuple(output_size, self.n)
        options = stride, crop, untie_biases, W, b, nonlinearity, flip_filters
        super().__init__(incoming, num_filters, filter_size, *options, n=self.n, **kwargs)

    @property
    def crop(self) -> str | tuple[int, ...]:
        return self.pad

    @crop.setter
    def crop(self, crop: Padding) -> None:
        self.pad = self._padding(crop)

    def get_W_shape(self) -> tuple[int, ...]:
        return (self.input_shape[1], self.num_filters // self.num_groups, *self.filter_size)

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        sizes = smallest = self._spatial_sizes(conv_input_length, input_shape[2:], self.pad)
        if self.output_size is not None:
            sizes = tuple(size if isinstance(size, int_types) else None for size in self._given_sizes)
        for size, least, stride in zip(sizes, smallest, self.stride, strict=True):
            if isinstance(size, int_types) and size < 1:
                raise self._misfit(f"crop={self.pad} leaves nothing of the output for an input of shape {input_shape}")
            if isinstance(size, int_types) and isinstance(least, int_types) and not least <= size < least + stride:
                raise self._misfit(
                    f"output_size={sizes} does not fit: it is at least {smallest}, and exceeds that by less than "
                    f"the stride {self.stride}"
                )
        return (input_shape[0], self.num_filters, *sizes)

    @property
    def _given_sizes(self) -> Sequence[Any]:
        return (None,) * self.n if isinstance(self.output_size, TensorVariable) else self.output_size

    def convolve(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        options = self.stride, self.pad, self.dilation, self.num_groups, not self.flip_filters
        return nnet.convolve_transpose(input, self.W, self.output_size, *options)


class TransposedConv2DLayer(_TransposedConv):
    """A 2D transposed convolution, for learned upsampling, with a bias and by default ReLU.

    Maps (batch, channels, height, width) to (batch, num_filters, ...). A spatial size s becomes
    ``(s - 1) * stride + dilation * (filter_size - 1) + 1 - 2 * crop``, unless `output_size` is given.

    The linear part is the gradient, with respect to its input, of a `Conv2DLayer` that has the same stride, `crop` as
    its padding, and the opposite `flip_filters`. `Deconv2DLayer` is another name for this class.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_filters : int
        The number of output channels.
    filter_size : int or tuple of int
        The size of the kernel: one number for all spatial dimensions, or one for each.
    stride : int or tuple of int, default 1
        The upsampling factor: the step in the output for each step in the input.
    crop : int, tuple of int, "valid", "same" or "full", default 0
        How much is removed from both sides of each spatial dimension of the output, like `padding` in PyTorch. "valid"
        removes nothing. "same" removes half the dilated kernel size, rounded down, and needs that size to be odd.
        "full" removes one less than that size.
    untie_biases : bool, default False
        Whether each spatial position of the output has its own bias. The spatial sizes must then be fixed.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights. An expression, such as another layer's `W`, is used as it is, which ties the weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    flip_filters : bool, default False
        Whether the kernel is reversed along each spatial dimension. True matches PyTorch's `ConvTranspose2d`, so use
        True with its weights.
    output_size : int, tuple of int, expression or None, default None
        The spatial sizes of the output. Each may exceed the default size by less than the stride, which does the job of
        PyTorch's `output_padding`.
    **kwargs
        `num_groups` (int, default 1) splits the channels into groups that are convolved separately, and must divide the
        input channels and `num_filters`. `dilation` (int or tuple of int, default 1) is the spacing between kernel
        positions. `name` (str) labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W : shared variable of shape (channels, num_filters // num_groups, *filter_size)
        The kernels. The input channels come first, as in PyTorch.
    b : shared variable of shape (num_filters,), or None
        The bias. With `untie_biases`, the output's spatial sizes follow `num_filters`.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.TransposedConv2DLayer(net, num_filters=16, filter_size=4, stride=2, crop=1)
    >>> net.output_shape, net.W.get_value().shape
    ((None, 16, 16, 16), (3, 16, 4, 4))
    """

    n = 2


class TransposedConv1DLayer(_TransposedConv):
    """A 1D transposed convolution, for learned upsampling, with a bias and by default ReLU.

    Maps (batch, channels, length) to (batch, num_filters, ...). A spatial size s becomes
    ``(s - 1) * stride + dilation * (filter_size - 1) + 1 - 2 * crop``, unless `output_size` is given.

    The linear part is the gradient, with respect to its input, of a `Conv1DLayer` that has the same stride, `crop` as
    its padding, and the opposite `flip_filters`.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_filters : int
        The number of output channels.
    filter_size : int or tuple of int
        The size of the kernel: one number for all spatial dimensions, or one for each.
    stride : int or tuple of int, default 1
        The upsampling factor: the step in the output for each step in the input.
    crop : int, tuple of int, "valid", "same" or "full", default 0
        How much is removed from both sides of each spatial dimension of the output, like `padding` in PyTorch. "valid"
        removes nothing. "same" removes half the dilated kernel size, rounded down, and needs that size to be odd.
        "full" removes one less than that size.
    untie_biases : bool, default False
        Whether each spatial position of the output has its own bias. The spatial sizes must then be fixed.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights. An expression, such as another layer's `W`, is used as it is, which ties the weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    flip_filters : bool, default False
        Whether the kernel is reversed along each spatial dimension. True matches PyTorch's `ConvTranspose1d`, so use
        True with its weights.
    output_size : int, tuple of int, expression or None, default None
        The spatial sizes of the output. Each may exceed the default size by less than the stride, which does the job of
        PyTorch's `output_padding`.
    **kwargs
        `num_groups` (int, default 1) splits the channels into groups that are convolved separately, and must divide the
        input channels and `num_filters`. `dilation` (int or tuple of int, default 1) is the spacing between kernel
        positions. `name` (str) labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W : shared variable of shape (channels, num_filters // num_groups, *filter_size)
        The kernels. The input channels come first, as in PyTorch.
    b : shared variable of shape (num_filters,), or None
        The bias. With `untie_biases`, the output's spatial sizes follow `num_filters`.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8))
    >>> net = layers.TransposedConv1DLayer(net, num_filters=16, filter_size=4, stride=2, crop=1)
    >>> net.output_shape, net.W.get_value().shape
    ((None, 16, 16), (3, 16, 4))
    """

    n = 1


class TransposedConv3DLayer(_TransposedConv):
    """A 3D transposed convolution, for learned upsampling, with a bias and by default ReLU.

    Maps (batch, channels, depth, height, width) to (batch, num_filters, ...). A spatial size s becomes
    ``(s - 1) * stride + dilation * (filter_size - 1) + 1 - 2 * crop``, unless `output_size` is given.

    The linear part is the gradient, with respect to its input, of a `Conv3DLayer` that has the same stride, `crop` as
    its padding, and the opposite `flip_filters`. `Deconv3DLayer` is another name for this class.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_filters : int
        The number of output channels.
    filter_size : int or tuple of int
        The size of the kernel: one number for all spatial dimensions, or one for each.
    stride : int or tuple of int, default 1
        The upsampling factor: the step in the output for each step in the input.
    crop : int, tuple of int, "valid", "same" or "full", default 0
        How much is removed from both sides of each spatial dimension of the output, like `padding` in PyTorch. "valid"
        removes nothing. "same" removes half the dilated kernel size, rounded down, and needs that size to be odd.
        "full" removes one less than that size.
    untie_biases : bool, default False
        Whether each spatial position of the output has its own bias. The spatial sizes must then be fixed.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights. An expression, such as another layer's `W`, is used as it is, which ties the weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    flip_filters : bool, default False
        Whether the kernel is reversed along each spatial dimension. True matches PyTorch's `ConvTranspose3d`, so use
        True with its weights.
    output_size : int, tuple of int, expression or None, default None
        The spatial sizes of the output. Each may exceed the default size by less than the stride, which does the job of
        PyTorch's `output_padding`.
    **kwargs
        `num_groups` (int, default 1) splits the channels into groups that are convolved separately, and must divide the
        input channels and `num_filters`. `dilation` (int or tuple of int, default 1) is the spacing between kernel
        positions. `name` (str) labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W : shared variable of shape (channels, num_filters // num_groups, *filter_size)
        The kernels. The input channels come first, as in PyTorch.
    b : shared variable of shape (num_filters,), or None
        The bias. With `untie_biases`, the output's spatial sizes follow `num_filters`.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8, 8))
    >>> net = layers.TransposedConv3DLayer(net, num_filters=16, filter_size=4, stride=2, crop=1)
    >>> net.output_shape, net.W.get_value().shape
    ((None, 16, 16, 16, 16), (3, 16, 4, 4, 4))
    """

    n = 3


Deconv2DLayer, Deconv3DLayer = TransposedConv2DLayer, TransposedConv3DLayer


class LocallyConnected2DLayer(Conv2DLayer):
    """A 2D convolution without weight sharing: each output position has its own kernels.

    Maps (batch, channels, height, width) to (batch, num_filters, ...), with the sizes that `Conv2DLayer` gives. Only
    the batch size may be None. By default the padding is "same", the kernels are flipped and ReLU is applied.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_filters : int
        The number of output channels.
    filter_size : int or tuple of int
        The size of the kernel: one number for all spatial dimensions, or one for each.
    stride : int or tuple of int, default 1
        The step between neighbouring windows.
    pad : int, tuple of int, "valid", "same" or "full", default "same"
        The zeros added to both sides of each spatial dimension. "valid" adds none. "same" adds half the dilated kernel
        size, rounded down, and needs that size to be odd. "full" adds one less than that size.
    untie_biases : bool, default False
        Whether each spatial position of the output has its own bias. The spatial sizes must then be fixed.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights. An expression, such as another layer's `W`, is used as it is, which ties the weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    flip_filters : bool, default True
        True reverses the kernel along each spatial dimension, which is a true convolution. False computes a
        cross-correlation, as PyTorch and Keras do, so use False with their weights.
    channelwise : bool, default False
        Whether filter i sees only channel i. `num_filters` must then equal the number of channels.
    **kwargs
        `dilation` (int or tuple of int, default 1) is the spacing between kernel positions. `name` (str) labels the
        layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W : shared variable of shape (num_filters, channels, *filter_size, output height, output width)
        The kernels. With `channelwise`, the axis of channels is absent.
    b : shared variable of shape (num_filters,), or None
        The bias. With `untie_biases`, the output's spatial sizes follow `num_filters`.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.LocallyConnected2DLayer(net, num_filters=4, filter_size=3)
    >>> net.output_shape, net.W.get_value().shape
    ((None, 4, 8, 8), (4, 3, 3, 3, 8, 8))
    """

    def __init__(
        self,
        incoming: Incoming,
        num_filters: int,
        filter_size: Steps,
        stride: Steps = 1,
        pad: Padding = "same",
        untie_biases: bool = False,
        W: ParamSpec = init.GlorotUniform(),
        b: ParamSpec | None = init.Constant(0.0),
        nonlinearity: Nonlinearity | None = nonlinearities.rectify,
        flip_filters: bool = True,
        channelwise: bool = False,
        **kwargs: Any,
    ) -> None:
        self.channelwise = channelwise
        options = stride, pad, untie_biases, W, b, nonlinearity, flip_filters
        super().__init__(incoming, num_filters, filter_size, *options, num_groups=1, **kwargs)

    def get_W_shape(self) -> tuple[int, ...]:
        if None in self.input_shape[1:]:
            raise self._misfit(f"it needs a fixed input shape, apart from the batch, not {self.input_shape}")
        channels = self.input_shape[1]
        if self.channelwise and channels != self.num_filters:
            raise self._misfit(f"channelwise, {channels} channels need as many filters, not {self.num_filters}")
        return (self.num_filters, *[channels] * (not self.channelwise), *self.filter_size, *self.output_shape[2:])

    def convolve(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        pads: Sequence[str | int] = [self.pad] * 2 if isinstance(self.pad, str) else self.pad
        zeros = [(_zeros(pad, span),) * 2 for pad, span in zip(pads, self._spans, strict=True)]
        patches = T.pad(T.specify_shape(input, (None, *self.input_shape[1:])), [(0, 0), (0, 0), *zeros])
        for i, count in enumerate(self.output_shape[2:]):
            start, step = (self._spans[i] - 1, -self.dilation[i]) if self.flip_filters else (0, self.dilation[i])
            patches = windows(patches, 2 + 2 * i, start, (self.stride[i], step), (count, self.filter_size[i]))
        return T.einsum("bfyixj,fijyx->bfyx" if self.channelwise else "bcyixj,fcijyx->bfyx", patches, self.W)
