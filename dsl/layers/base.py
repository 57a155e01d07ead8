"""What all layers share: their inputs, a name, and tagged parameters."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, Self, SupportsIndex

from ...runtime.values.errors import ShapeError
from ...runtime.values.origin import Origin, current_origin
from ..nonlinearities import Nonlinearity, identity
from ..pickling import Versioned, reduce_node
from ..utils import ParamSpec, collect_shared_vars, create_param, int_types
from ..variable import TensorVariable

__all__ = ["Layer", "MergeLayer"]

LayerShape = tuple[Any, ...]  # for each axis an int, or None if only a call will tell


class Layer(Versioned):
    """The base class of layers, which hold parameters and turn an input expression into an output expression.

    A layer is connected to its input when it is made, so the last layer stands for the whole network. Layers are not
    called on data: `get_output` builds a symbolic expression, and `forno.function` compiles it.

    A subclass creates its parameters with `add_param` and defines `get_output_for`. If it changes the shape, it also
    defines `get_output_shape_for`.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    name : str or None, default None
        A name for error messages, and a prefix for the names of parameters.

    Attributes
    ----------
    input_layer : Layer or None
        The layer that feeds this one, or None if `incoming` was a shape.
    input_shape, output_shape : tuple
        The shapes, with None for each size that is not fixed.
    params : dict
        Maps each parameter to the set of its tags.
    get_output_kwargs : list of str
        Keywords of `get_output` that the layer reads from ``**kwargs``. Listing one prevents the warning that no layer
        takes it.

    Examples
    --------
    >>> class Double(layers.Layer):
    ...     def get_output_for(self, input, **kwargs):
    ...         return 2 * input
    >>> layers.get_output(Double(layers.InputLayer((None, 2))), np.ones((1, 2))).eval().tolist()
    [[2.0, 2.0]]
    """

    name: str | None = None
    _made_at: Origin

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)
        # By the time of __init__, the innermost line of the user's may be a subclass's call to super().
        layer._made_at = current_origin()
        return layer

    def __init__(self, incoming: Incoming, name: str | None = None) -> None:
        self._begin(name)
        self.input_layer, self.input_shape = self._connect(incoming)
        shape = self.input_shape if isinstance(self.input_shape, tuple) else ()
        if any(isinstance(size, int_types) and size < 1 for size in shape):
            raise self._misfit(f"each size of its input must be None or positive, but the shape is {shape}")

    def _begin(self, name: str | None) -> None:
        self.name = name
        self.params: OrderedDict[TensorVariable, set[str]] = OrderedDict()
        self.get_output_kwargs: list[str] = []

    def _connect(self, incoming: Incoming) -> tuple[Layer | None, LayerShape]:
        if isinstance(incoming, tuple):
            return None, incoming
        if (shape := getattr(incoming, "output_shape", None)) is None:
            raise TypeError(
                f"{self._origin}: its input must be a layer or a shape tuple, not {type(incoming).__name__}. "
                "A variable goes into an InputLayer."
            )
        return incoming, shape

    @property
    def _origin(self) -> Origin:
        return self._made_at._replace(layer=f"layer {self.name!r}" if self.name else type(self).__name__)

    def _misfit(self, problem: str) -> ShapeError:
        return ShapeError(f"{self._origin}: {problem}")

    def _axis(self, axis: int, shape: LayerShape) -> int:
        if not -len(shape) <= axis < len(shape):
            raise self._misfit(f"an input of shape {shape} has no axis {axis}")
        return axis % len(shape)

    def _activation(self, nonlinearity: Nonlinearity | None) -> Nonlinearity:
        if nonlinearity is not None and not callable(nonlinearity):
            raise TypeError(
                f"{self._origin}: nonlinearity is a function, such as nonlinearities.rectify, not {nonlinearity!r}"
            )
        return identity if nonlinearity is None else nonlinearity

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # Left alone, a pickler would recurse once for each layer of a network.
        if not _pickles_plainly(self):
            return super().__reduce_ex__(protocol)
        return reduce_node(self, lambda layer: filter(_pickles_plainly, sources(layer)))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>" if self.name else f"<{type(self).__name__}>"

    @property
    def output_shape(self) -> LayerShape:
        """The shape of the output, with None for sizes that are not fixed."""
        return self._plain(self.get_output_shape_for(self.input_shape))

    def _plain(self, shape: LayerShape) -> LayerShape:
        if any(isinstance(size, TensorVariable) for size in shape):
            raise self._misfit(f"its output shape {shape} holds an expression. Use None for such a size.")
        return shape

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        """Compute the shape of the output for a given input shape. The base class returns it unchanged.

        Parameters
        ----------
        input_shape : tuple
            The size of each axis, or None where it is not fixed.

        Returns
        -------
        tuple
            The shape of the output, in the same form.

        Examples
        --------
        >>> net = layers.DenseLayer(layers.InputLayer((None, 4)), 3, name="fc")
        >>> net.get_output_shape_for((32, 4))
        (32, 3)
        """
        return input_shape

    def get_output_for(self, *input: Any, **kwargs: Any) -> TensorVariable:
        """Build the output expression of this layer alone. Every subclass defines this method.

        To apply a whole network, use `get_output`.

        Parameters
        ----------
        *input : TensorVariable
            One argument: the input expression, or for a `MergeLayer` a list of them.
        **kwargs
            The keywords that `get_output` was given, such as `deterministic`. A layer must accept and ignore those that
            it does not know.

        Returns
        -------
        TensorVariable
            The symbolic output.

        Examples
        --------
        >>> net = layers.DenseLayer(layers.InputLayer((None, 4)), 3, name="fc")
        >>> net.get_output_for(T.ones((2, 4))).eval().shape
        (2, 3)
        """
        raise NotImplementedError(f"{self._origin}: {type(self).__name__} does not define get_output_for")

    def add_param(self, spec: ParamSpec, shape: Sequence[int], name: str | None = None, **tags: bool) -> Any:
        """Create a parameter and register it with this layer.

        Parameters
        ----------
        spec : initializer, array or expression
            An initializer, or any function of the shape, is called for the initial value. An array is the initial value
            and keeps its dtype. A shared variable or another expression is used as it is.
        shape : tuple of int
            The shape of the parameter. Every size must be fixed.
        name : str or None, default None
            The name of the parameter. If the layer has a name, the full name is "layer.parameter".
        **tags : bool
            The tags to set or clear. `trainable` and `regularizable` are set unless they are given as False.

        Returns
        -------
        TensorVariable
            A new shared variable, or `spec` itself if it is an expression.

        Examples
        --------
        >>> layer = layers.Layer((None, 4), name="gate")
        >>> gain = layer.add_param(init.Constant(1), (4,), "gain", regularizable=False)
        >>> gain.name, layer.params[gain]
        ('gate.gain', {'trainable'})
        """
        if name is not None and self.name is not None:
            name = f"{self.name}.{name}"
        try:
            param = create_param(spec, shape, name)
        except ShapeError as error:
            raise self._misfit(str(error)) from None
        self.params[param] = {tag for tag, on in ({"trainable": True, "regularizable": True} | tags).items() if on}
        return param

    def get_params(self, unwrap_shared: bool = True, **tags: bool) -> list[Any]:
        """List the parameters of this layer alone. For a whole network, use `get_all_params`.

        Parameters
        ----------
        unwrap_shared : bool, default True
            Whether a parameter that is an expression is replaced by the shared variables in it.
        **tags : bool
            Filters. `trainable=True` keeps the parameters that have this tag, and `regularizable=False` those that lack
            that one. Any tag may be used. With no filter, all parameters count, running statistics included.

        Returns
        -------
        list of TensorVariable
            The parameters that match `tags`, in the order of their creation.

        Examples
        --------
        >>> net = layers.DenseLayer(layers.InputLayer((None, 4)), 3, name="fc")
        >>> [param.name for param in net.get_params(regularizable=True)]
        ['fc.W']
        """
        chosen = [
            param for param, own in self.params.items() if all((tag in own) == bool(on) for tag, on in tags.items())
        ]
        return collect_shared_vars(chosen) if unwrap_shared else chosen


Incoming = Layer | LayerShape


class MergeLayer(Layer):
    """The base class of layers with several inputs.

    A subclass defines both `get_output_for`, which takes a list of expressions, and `get_output_shape_for`, which takes
    a list of shapes.

    Parameters
    ----------
    incomings : list of Layer or tuple
        The layers that feed this one, or the shapes of the inputs.
    name : str or None, default None
        A name for error messages, and a prefix for the names of parameters.

    Attributes
    ----------
    input_layers : list
        The layers that feed this one, with None for each input that was given as a shape.
    input_shapes : list of tuple
        The shapes of the inputs.

    Examples
    --------
    >>> class Difference(layers.MergeLayer):
    ...     def get_output_shape_for(self, input_shapes):
    ...         return input_shapes[0]
    ...     def get_output_for(self, inputs, **kwargs):
    ...         return inputs[0] - inputs[1]
    >>> Difference([layers.InputLayer((None, 4)), layers.InputLayer((None, 4))]).output_shape
    (None, 4)
    """

    def __init__(self, incomings: Iterable[Incoming], name: str | None = None) -> None:
        self._begin(name)
        if isinstance(incomings, Layer) or not (connections := [self._connect(each) for each in incomings]):
            raise TypeError(f"{self._origin}: its inputs must be a list of one or more layers")
        self.input_layers = [layer for layer, _ in connections]
        self.input_shapes = [shape for _, shape in connections]

    @property
    def output_shape(self) -> LayerShape:
        return self._plain(self.get_output_shape_for(self.input_shapes))

    def get_output_shape_for(self, input_shapes: Any) -> LayerShape:
        """Compute the shape of the output for given input shapes. Every subclass defines this method.

        Parameters
        ----------
        input_shapes : list of tuple
            The shape of each input, in the order of `input_layers`.

        Returns
        -------
        tuple
            The shape of the output, with None for each size that is not fixed.
        """
        raise NotImplementedError(f"{self._origin}: {type(self).__name__} does not define get_output_shape_for")


def _pickles_plainly(layer: object) -> bool:
    """Whether this is a layer whose class has no ideas of its own about pickling."""
    hooks = ("__getstate__", "__setstate__", "__reduce__", "__slots__")
    classes = [kind for kind in type(layer).__mro__ if kind not in Layer.__mro__]
    return isinstance(layer, Layer) and not any(hook in vars(kind) for kind in classes for hook in hooks)


def sources(layer: Layer) -> Sequence[Layer | None]:
    """What feeds a layer, with None for an input that was given as a shape."""
    if hasattr(layer, "input_layers"):
        return list(layer.input_layers)
    return [layer.input_layer] if hasattr(layer, "input_layer") else []
