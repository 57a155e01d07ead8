"""What all layers share: a place in a network, a name, and tagged parameters."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, Self, SupportsIndex

from ..errors import ShapeError
from ..nonlinearities import Nonlinearity, identity
from ..origin import Origin, current_origin
from ..pickling import reduce_node
from ..utils import ParamSpec, collect_shared_vars, create_param, int_types
from ..variable import TensorVariable

__all__ = ["Layer", "MergeLayer"]

LayerShape = tuple[Any, ...]  # for each axis an int, or None if only a call will tell


class Layer:
    """A step of a network, fed by the layer `incoming` or standing alone with `incoming` as its input shape.

    A subclass defines `get_output_for`, and `get_output_shape_for` if it changes the shape.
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
        if any(isinstance(extent, int_types) and extent < 1 for extent in shape):
            raise self._misfit(f"each extent of its input must be None or positive, but the shape is {shape}")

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
        """The shape of the output, with None for extents that are not fixed."""
        return self._plain(self.get_output_shape_for(self.input_shape))

    def _plain(self, shape: LayerShape) -> LayerShape:
        if any(isinstance(extent, TensorVariable) for extent in shape):
            raise self._misfit(f"its output shape {shape} holds an expression. Use None for such an extent.")
        return shape

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        """The shape of the output for an input of this shape."""
        return input_shape

    def get_output_for(self, *input: Any, **kwargs: Any) -> TensorVariable:
        """The output expression for one `input` expression. `kwargs` are those given to `get_output`."""
        raise NotImplementedError(f"{self._origin}: {type(self).__name__} does not define get_output_for")

    def add_param(self, spec: ParamSpec, shape: Sequence[int], name: str | None = None, **tags: bool) -> Any:
        """Make and register a parameter: a shared variable, unless `spec` is another expression.

        It is tagged "trainable" and "regularizable" unless these are given as False.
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
        """The parameters that have every tag given as True, and none given as False.

        With `unwrap_shared`, a parameter that is an expression gives way to the shared variables in it.
        """
        chosen = [
            param for param, own in self.params.items() if all((tag in own) == bool(on) for tag, on in tags.items())
        ]
        return collect_shared_vars(chosen) if unwrap_shared else chosen


Incoming = Layer | LayerShape


class MergeLayer(Layer):
    """A layer with several inputs. Its `get_output_for` and `get_output_shape_for` take lists."""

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
        raise NotImplementedError(f"{self._origin}: {type(self).__name__} does not define get_output_shape_for")


def _pickles_plainly(layer: object) -> bool:
    """Whether this is a layer whose class has no ideas of its own about pickling."""
    hooks = ("__getstate__", "__setstate__", "__reduce__", "__slots__")
    return isinstance(layer, Layer) and all(getattr(type(layer), h, None) is getattr(Layer, h, None) for h in hooks)


def sources(layer: Layer) -> Sequence[Layer | None]:
    """What feeds a layer, with None for an input that was given as a shape."""
    if hasattr(layer, "input_layers"):
        return list(layer.input_layers)
    return [layer.input_layer] if hasattr(layer, "input_layer") else []
