"""Recurrent layers, which step along the second axis of an input of shape (batch, steps, features...).

All are written with `scan`, and the compiler knows nothing else about them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...runtime.values.origin import demanding
from .. import init, nonlinearities
from .. import tensor as T
from ..gradient import grad_clip
from ..nonlinearities import Nonlinearity
from ..pickling import Versioned
from ..scan.looping import scan
from ..types import upcast
from ..utils import ParamSpec, unique
from ..variable import TensorVariable
from .base import Incoming, Layer, LayerShape, MergeLayer
from .dense import DenseLayer
from .helper import get_all_layers, get_all_params, get_output, get_output_shape
from .input import InputLayer

__all__ = ["CustomRecurrentLayer", "GRULayer", "Gate", "LSTMLayer", "RecurrentLayer"]

Start = ParamSpec | Layer
Cell = Callable[..., list[TensorVariable]]


class _Recurrence(MergeLayer):
    """Runs a cell over a sequence. `starts` names the cell's states, the first of which is the output."""

    mask_incoming_index: int

    def __init__(
        self,
        incoming: Incoming,
        starts: Mapping[str, Start],
        mask_input: Incoming | None,
        backwards: bool,
        learn_init: bool,
        gradient_steps: int,
        grad_clipping: float,
        only_return_final: bool,
        **kwargs: Any,
    ) -> None:
        optional = {"mask": mask_input} | {name: start for name, start in starts.items() if isinstance(start, Layer)}
        given = {name: layer for name, layer in optional.items() if layer is not None}
        super().__init__([incoming, *given.values()], **kwargs)
        for name in "mask", *starts:  # where each is among the inputs, or -1
            setattr(self, f"{name}_incoming_index", list(given).index(name) + 1 if name in given else -1)
        self._state_names = list(starts)
        self.backwards = backwards
        self.learn_init = learn_init
        self.gradient_steps = gradient_steps
        self.grad_clipping = grad_clipping
        self.only_return_final = only_return_final
        if len(shape := self.input_shapes[0]) < 2:
            raise self._misfit(f"its input needs axes of sequences and of steps, but has shape {shape}")
        if mask_input is not None and not _fits(mask := self.input_shapes[1], (None, shape[1])):
            raise self._misfit(f"a mask of shape {mask} does not fit an input of shape {shape}; it is (batch, steps)")

    def _add_starts(self, state_shape: LayerShape, **starts: Start) -> None:
        self._state_shape = state_shape
        for name, start in starts.items():
            if not isinstance(start, Layer):
                start = self.add_param(start, (1, *state_shape), name, trainable=self.learn_init, regularizable=False)
            elif not _fits(start.output_shape, (None, *state_shape)):
                raise self._misfit(f"{name} has shape {start.output_shape}, but its state has {(None, *state_shape)}")
            setattr(self, name, start)

    def get_output_shape_for(self, input_shapes: Any) -> LayerShape:
        return (*input_shapes[0][: 1 if self.only_return_final else 2], *self._state_shape)

    def _clipped(self, x: TensorVariable) -> TensorVariable:
        return grad_clip(x, -self.grad_clipping, self.grad_clipping) if self.grad_clipping else x

    def _mask(self, inputs: Sequence[TensorVariable]) -> TensorVariable:
        with demanding("the mask must have the shape (batch, steps) of the input"):
            return T.specify_shape(inputs[self.mask_incoming_index], T.extents(inputs[0])[:2])

    def _unpadded(self, inputs: Sequence[TensorVariable]) -> TensorVariable:
        """The sequences, with zeros under the mask. A NaN there would reach the weights' gradients as 0 * NaN."""
        x = inputs[0]
        if self.mask_incoming_index < 0:
            return x
        return T.switch(T.shape_padright(self._mask(inputs), x.ndim - 2), x, T.cast(0, x.dtype))

    def _run(self, cell: Cell, x: TensorVariable, inputs: Sequence[TensorVariable]) -> TensorVariable:
        """The output, where `cell(row of x, *states)` gives the next states."""
        batch, steps = T.extents(x)[:2]
        sequences = [T.unbroadcast(T.swapaxes(x, 0, 1), 0, 1)]
        if self.mask_incoming_index > 0:
            sequences.append(T.shape_padright(self._mask(inputs).T, len(self._state_shape)))

        def masked(row: TensorVariable, taken: TensorVariable, *states: TensorVariable) -> list[TensorVariable]:
            return [T.switch(taken, new, old) for new, old in zip(cell(row, *states), states, strict=True)]

        starts = [self._start(name, inputs, batch, x.dtype) for name in self._state_names]
        step = masked if self.mask_incoming_index > 0 else cell
        stacks, _ = scan(step, sequences, starts, None, steps, self.gradient_steps, self.backwards, return_list=True)
        hidden: TensorVariable = stacks[0]
        return hidden[-1] if self.only_return_final else T.swapaxes(hidden[::-1] if self.backwards else hidden, 0, 1)

    def _start(self, name: str, inputs: Sequence[TensorVariable], batch: TensorVariable, dtype: str) -> TensorVariable:
        index = getattr(self, f"{name}_incoming_index")
        first = inputs[index] if index > 0 else getattr(self, name)
        with demanding(f"{name} must have a row for each sequence"):
            if index < 0 and not first.broadcastable[0]:  # only a call tells whether all share one row
                several = T.neq(T.extents(first)[0], 1)
                first = T.specify_shape(first, [T.switch(several, batch, 1), *[None] * (first.ndim - 1)])
                first = first[T.arange(batch) * several]
            first = T.broadcast_to(T.cast(first, upcast(first.dtype, dtype)), [batch, *T.extents(first)[1:]])
        return T.unbroadcast(first, *range(first.ndim))


def _fits(shape: LayerShape, wanted: LayerShape) -> bool:
    return len(shape) == len(wanted) and all(
        None in pair or pair[0] == pair[1] for pair in zip(shape, wanted, strict=True)
    )


class CustomRecurrentLayer(_Recurrence):
    """A recurrent layer built from two networks, such as convolutions.

    Each step computes::

        h = nonlinearity(input_to_hidden(x) + hidden_to_hidden(h))

    Maps (batch, steps, ...) to (batch, steps, ...), where the state's shape is the output shape of `hidden_to_hidden`.
    The parameters of both networks count as parameters of this layer.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    input_to_hidden : Layer
        The last layer of a network with one input, which maps a step of shape (batch, ...) to the state's shape.
    hidden_to_hidden : Layer
        The last layer of a network with one input, which maps the state to a tensor of the same shape.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    hid_init : initializer, array, expression or Layer, default init.Constant(0.0)
        The hidden state before the first step. An initializer or array gives one row, with a leading axis of size 1,
        that all sequences share. A layer gives a row for each sequence. An expression may do either.
    backwards : bool, default False
        Whether to run from the last step to the first. The output keeps the order of the input.
    learn_init : bool, default False
        Whether an initial state that is a parameter is trainable.
    gradient_steps : int, default -1
        How many of the last steps the gradient goes back through, or -1 for all.
    grad_clipping : float, default 0
        If not 0, each element of the gradient of the pre-activations is clipped to this magnitude at every step.
    unroll_scan : bool, default False
        Has no effect.
    precompute_input : bool, default True
        Whether `input_to_hidden` takes all steps as one batch before the loop. This changes the statistics of any batch
        normalization in it.
    mask_input : Layer, tuple or None, default None
        A mask of shape (batch, steps) for sequences of different lengths. Where it is 0, the previous state is kept and
        output, whatever the input holds.
    only_return_final : bool, default False
        Whether to return only the state after the last step that is run, without the axis of steps.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    hid_init : shared variable of shape (1, ...)
        The initial state, or the expression or layer that was given for it.

    Examples
    --------
    >>> inward = layers.Conv2DLayer(layers.InputLayer((None, 3, 8, 8)), 4, 3, pad="same", nonlinearity=None)
    >>> around = layers.Conv2DLayer(layers.InputLayer((None, 4, 8, 8)), 4, 3, pad="same", nonlinearity=None)
    >>> video = layers.InputLayer((None, 20, 3, 8, 8))
    >>> layers.CustomRecurrentLayer(video, inward, around).output_shape
    (None, 20, 4, 8, 8)
    """

    def __init__(
        self,
        incoming: Incoming,
        input_to_hidden: Layer,
        hidden_to_hidden: Layer,
        nonlinearity: Nonlinearity | None = nonlinearities.rectify,
        hid_init: Start = init.Constant(0.0),
        backwards: bool = False,
        learn_init: bool = False,
        gradient_steps: int = -1,
        grad_clipping: float = 0,
        unroll_scan: bool = False,
        precompute_input: bool = True,
        mask_input: Incoming | None = None,
        only_return_final: bool = False,
        **kwargs: Any,
    ) -> None:
        options = backwards, learn_init, gradient_steps, grad_clipping, only_return_final
        super().__init__(incoming, {"hid_init": hid_init}, mask_input, *options, **kwargs)
        self.input_to_hidden = input_to_hidden
        self.hidden_to_hidden = hidden_to_hidden
        self.nonlinearity = self._activation(nonlinearity)
        self.unroll_scan, self.precompute_input = unroll_scan, precompute_input
        for name, network in ("input_to_hidden", input_to_hidden), ("hidden_to_hidden", hidden_to_hidden):
            if sum(isinstance(layer, InputLayer) for layer in get_all_layers(network)) > 1:
                raise self._misfit(f"{name} must have one input layer, and has several")
        inward, around = (get_output_shape(network)[1:] for network in (input_to_hidden, hidden_to_hidden))
        if not _fits(inward, around):
            raise self._misfit(f"input_to_hidden gives states of shape {inward}, but hidden_to_hidden of {around}")
        self._add_starts(around, hid_init=hid_init)

    def get_params(self, unwrap_shared: bool = True, **tags: bool) -> list[Any]:
        inner = get_all_params([self.input_to_hidden, self.hidden_to_hidden], unwrap_shared, **tags)
        return unique([*super().get_params(unwrap_shared, **tags), *inner])

    def get_output_for(self, inputs: Any, **kwargs: Any) -> TensorVariable:
        """Build the output expression of this layer alone.

        Parameters
        ----------
        inputs : list of TensorVariable
            The sequences, then the mask if there is one, then any initial states that are layers.
        **kwargs
            The keywords that `get_output` was given. They are passed on to both inner networks.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        x = self._unpadded(inputs)
        if self.precompute_input:
            batch, steps, *features = T.extents(x)
            rows = get_output(self.input_to_hidden, T.reshape(x, [batch * steps, *features]), **kwargs)
            x = T.reshape(rows, [batch, steps, *T.extents(rows)[1:]])

        def cell(row: TensorVariable, hidden: TensorVariable) -> list[TensorVariable]:
            inward = row if self.precompute_input else get_output(self.input_to_hidden, row, **kwargs)
            return [self.nonlinearity(self._clipped(inward + get_output(self.hidden_to_hidden, hidden, **kwargs)))]

        return self._run(cell, x, inputs)


class RecurrentLayer(CustomRecurrentLayer):
    """A simple (Elman) recurrent layer, whose default activation is ReLU and not tanh.

    Each step computes::

        h = nonlinearity(x @ W_in_to_hid + h @ W_hid_to_hid + b)

    Maps (batch, steps, features) to (batch, steps, num_units), or to (batch, num_units) with `only_return_final`.
    Further input axes are flattened into the features, whose number must be fixed.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_units : int
        The size of the hidden state.
    W_in_to_hid : initializer, array or expression, default init.Uniform()
        The initial input weights.
    W_hid_to_hid : initializer, array or expression, default init.Uniform()
        The initial recurrent weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    hid_init : initializer, array, expression or Layer, default init.Constant(0.0)
        The hidden state before the first step. An initializer or array gives one row, with a leading axis of size 1,
        that all sequences share. A layer gives a row for each sequence. An expression may do either.
    backwards : bool, default False
        Whether to run from the last step to the first. The output keeps the order of the input.
    learn_init : bool, default False
        Whether an initial state that is a parameter is trainable.
    gradient_steps : int, default -1
        How many of the last steps the gradient goes back through, or -1 for all.
    grad_clipping : float, default 0
        If not 0, each element of the gradient of the pre-activations is clipped to this magnitude at every step.
    unroll_scan : bool, default False
        Has no effect.
    precompute_input : bool, default True
        Has no effect.
    mask_input : Layer, tuple or None, default None
        A mask of shape (batch, steps) for sequences of different lengths. Where it is 0, the previous state is kept and
        output, whatever the input holds.
    only_return_final : bool, default False
        Whether to return only the state after the last step that is run, without the axis of steps.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W_in_to_hid : shared variable of shape (features, num_units)
        The input weights.
    W_hid_to_hid : shared variable of shape (num_units, num_units)
        The recurrent weights.
    b : shared variable of shape (num_units,), or None
        The bias.
    hid_init : shared variable of shape (1, num_units)
        The initial state, or the expression or layer that was given for it.

    Examples
    --------
    >>> net = layers.InputLayer((None, 20, 8))
    >>> net = layers.RecurrentLayer(net, 16, nonlinearity=nonlinearities.tanh)
    >>> net.output_shape
    (None, 20, 16)
    """

    def __init__(
        self,
        incoming: Incoming,
        num_units: int,
        W_in_to_hid: ParamSpec = init.Uniform(),
        W_hid_to_hid: ParamSpec = init.Uniform(),
        b: ParamSpec | None = init.Constant(0.0),
        nonlinearity: Nonlinearity | None = nonlinearities.rectify,
        hid_init: Start = init.Constant(0.0),
        backwards: bool = False,
        learn_init: bool = False,
        gradient_steps: int = -1,
        grad_clipping: float = 0,
        unroll_scan: bool = False,
        precompute_input: bool = True,
        mask_input: Incoming | None = None,
        only_return_final: bool = False,
        **kwargs: Any,
    ) -> None:
        self.name = kwargs.get("name")
        prefix, shape = "" if self.name is None else f"{self.name}.", self._connect(incoming)[1]
        _count_features(self, shape)
        source, state = InputLayer((None, *(shape[2:] or (1,)))), InputLayer((None, num_units))
        inward = DenseLayer(source, num_units, W_in_to_hid, b, None, name=f"{prefix}input_to_hidden")
        around = DenseLayer(state, num_units, W_hid_to_hid, None, None, name=f"{prefix}hidden_to_hidden")
        self.num_units, self.W_in_to_hid, self.W_hid_to_hid, self.b = num_units, inward.W, around.W, inward.b
        options = nonlinearity, hid_init, backwards, learn_init, gradient_steps, grad_clipping
        super().__init__(incoming, inward, around, *options, False, False, mask_input, only_return_final, **kwargs)

    def get_output_for(self, inputs: Any, **kwargs: Any) -> TensorVariable:
        """Build the output expression of this layer alone.

        Parameters
        ----------
        inputs : list of TensorVariable
            The sequences, then the mask if there is one, then any initial states that are layers.
        **kwargs
            The keywords that `get_output` was given. They are passed on to both inner networks.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        return super().get_output_for([T.flatten(inputs[0], 3), *inputs[1:]], **kwargs)


def _count_features(layer: Layer, shape: LayerShape) -> int:
    if None in shape[2:]:
        raise layer._misfit(f"it needs a fixed number of features, but its input has shape {shape}")
    return int(math.prod(shape[2:]))


class Gate(Versioned):
    """The initializers and the activation of one gate of an `LSTMLayer` or `GRULayer`.

    A gate only holds settings. The layer creates the parameters, so one gate may be used several times.

    Parameters
    ----------
    W_in : initializer, array or expression, default init.Normal(0.1)
        The initial input weights, of shape (features, num_units).
    W_hid : initializer, array or expression, default init.Normal(0.1)
        The initial recurrent weights, of shape (num_units, num_units).
    W_cell : initializer, array, expression or None, default init.Normal(0.1)
        The initial peephole weights, of shape (num_units,). Only the input, forget and output gates of an LSTM with
        peepholes use them.
    b : initializer, array or expression, default init.Constant(0.0)
        The initial bias, of shape (num_units,).
    nonlinearity : callable or None, default nonlinearities.sigmoid
        The activation, or None for the identity. For an LSTM's `cell` or a GRU's `hidden_update`, pass
        `nonlinearities.tanh` to keep the usual one.

    Examples
    --------
    >>> net = layers.LSTMLayer((None, 20, 8), 2, forgetgate=layers.Gate(b=init.Constant(1)))
    >>> net.b_forgetgate.get_value().tolist()
    [1.0, 1.0]
    """

    def __init__(
        self,
        W_in: ParamSpec = init.Normal(0.1),
        W_hid: ParamSpec = init.Normal(0.1),
        W_cell: ParamSpec | None = init.Normal(0.1),
        b: ParamSpec = init.Constant(0.0),
        nonlinearity: Nonlinearity | None = nonlinearities.sigmoid,
    ) -> None:
        self.W_in, self.W_hid, self.W_cell, self.b = W_in, W_hid, W_cell, b
        self.nonlinearity = nonlinearities.identity if nonlinearity is None else nonlinearity


class _Gated(_Recurrence):
    """A gate NAME has the attributes W_in_to_NAME, W_hid_to_NAME, b_NAME and nonlinearity_NAME."""

    _cell: Cell

    def get_output_for(self, inputs: Any, **kwargs: Any) -> TensorVariable:
        """Build the output expression of this layer alone.

        Parameters
        ----------
        inputs : list of TensorVariable
            The sequences, then the mask if there is one, then any initial states that are layers.
        **kwargs
            The keywords that `get_output` was given. They are ignored by this layer.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        return self._run(self._cell, T.flatten(self._unpadded(inputs), 3), inputs)

    def _add_gates(self, num_units: int, **gates: Gate) -> None:
        self.num_units = num_units
        features = _count_features(self, self.input_shapes[0])
        for name, gate in gates.items():
            self._add(f"W_in_to_{name}", gate.W_in, (features, num_units))
            self._add(f"W_hid_to_{name}", gate.W_hid, (num_units, num_units))
            self._add(f"b_{name}", gate.b, (num_units,), regularizable=False)
            setattr(self, f"nonlinearity_{name}", self._activation(gate.nonlinearity))

    def _add(self, name: str, spec: ParamSpec, shape: Sequence[int], **tags: bool) -> None:
        setattr(self, name, self.add_param(spec, shape, name, **tags))

    def _inward(self, gate: str, row: TensorVariable) -> TensorVariable:
        return T.add(T.dot(row, getattr(self, f"W_in_to_{gate}")), getattr(self, f"b_{gate}"))

    def _around(self, gate: str, hidden: TensorVariable) -> TensorVariable:
        return T.dot(hidden, getattr(self, f"W_hid_to_{gate}"))

    def _sum(self, gate: str, row: TensorVariable, hidden: TensorVariable) -> TensorVariable:
        return self._clipped(self._inward(gate, row) + self._around(gate, hidden))

    def _gate(self, gate: str, total: TensorVariable) -> TensorVariable:
        result: TensorVariable = getattr(self, f"nonlinearity_{gate}")(total)
        return result


class LSTMLayer(_Gated):
    """A long short-term memory layer, with peephole connections by default.

    With the default activations, each step computes::

        i = sigmoid(x @ W_in_to_ingate + h @ W_hid_to_ingate + b_ingate + W_cell_to_ingate * c)
        f = sigmoid(x @ W_in_to_forgetgate + h @ W_hid_to_forgetgate + b_forgetgate + W_cell_to_forgetgate * c)
        c = f * c + i * tanh(x @ W_in_to_cell + h @ W_hid_to_cell + b_cell)
        o = sigmoid(x @ W_in_to_outgate + h @ W_hid_to_outgate + b_outgate + W_cell_to_outgate * c)
        h = o * tanh(c)

    Maps (batch, steps, features) to (batch, steps, num_units), or to (batch, num_units) with `only_return_final`.
    Further input axes are flattened into the features, whose number must be fixed. The output is h alone.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_units : int
        The size of the hidden state.
    ingate : Gate, default Gate()
        The initializers and activation of the input gate.
    forgetgate : Gate, default Gate()
        Those of the forget gate. Its bias starts at 0, where Keras's starts at 1.
    cell : Gate, default Gate(W_cell=None, nonlinearity=nonlinearities.tanh)
        Those of the candidate cell state.
    outgate : Gate, default Gate()
        Those of the output gate.
    nonlinearity : callable or None, default nonlinearities.tanh
        The function applied to the cell state before the output gate, or None for the identity.
    cell_init : initializer, array, expression or Layer, default init.Constant(0.0)
        The cell state before the first step, in the same forms as `hid_init`.
    hid_init : initializer, array, expression or Layer, default init.Constant(0.0)
        The hidden state before the first step. An initializer or array gives one row, with a leading axis of size 1,
        that all sequences share. A layer gives a row for each sequence. An expression may do either.
    backwards : bool, default False
        Whether to run from the last step to the first. The output keeps the order of the input.
    learn_init : bool, default False
        Whether an initial state that is a parameter is trainable.
    peepholes : bool, default True
        Whether the gates see the cell state, through the `W_cell` terms. Pass False for the LSTM of PyTorch and Keras.
    gradient_steps : int, default -1
        How many of the last steps the gradient goes back through, or -1 for all.
    grad_clipping : float, default 0
        If not 0, each element of the gradient of the pre-activations is clipped to this magnitude at every step.
    unroll_scan : bool, default False
        Has no effect.
    precompute_input : bool, default True
        Has no effect.
    mask_input : Layer, tuple or None, default None
        A mask of shape (batch, steps) for sequences of different lengths. Where it is 0, the previous state is kept and
        output, whatever the input holds.
    only_return_final : bool, default False
        Whether to return only the state after the last step that is run, without the axis of steps.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W_in_to_NAME : shared variable of shape (features, num_units)
        The input weights, where NAME is ingate, forgetgate, cell or outgate.
    W_hid_to_NAME : shared variable of shape (num_units, num_units)
        The recurrent weights.
    b_NAME : shared variable of shape (num_units,)
        The bias. A gate has one, where PyTorch has two.
    W_cell_to_NAME : shared variable of shape (num_units,)
        The peephole weights of ingate, forgetgate and outgate. They exist only with `peepholes`.
    hid_init, cell_init : shared variable of shape (1, num_units)
        The initial state, or the expression or layer that was given for it.

    Examples
    --------
    >>> net = layers.InputLayer((None, 20, 8))
    >>> net = layers.LSTMLayer(net, 16, peepholes=False, only_return_final=True)
    >>> net.output_shape
    (None, 16)
    """

    def __init__(
        self,
        incoming: Incoming,
        num_units: int,
        ingate: Gate = Gate(),
        forgetgate: Gate = Gate(),
        cell: Gate = Gate(W_cell=None, nonlinearity=nonlinearities.tanh),
        outgate: Gate = Gate(),
        nonlinearity: Nonlinearity | None = nonlinearities.tanh,
        cell_init: Start = init.Constant(0.0),
        hid_init: Start = init.Constant(0.0),
        backwards: bool = False,
        learn_init: bool = False,
        peepholes: bool = True,
        gradient_steps: int = -1,
        grad_clipping: float = 0,
        unroll_scan: bool = False,
        precompute_input: bool = True,
        mask_input: Incoming | None = None,
        only_return_final: bool = False,
        **kwargs: Any,
    ) -> None:
        options = backwards, learn_init, gradient_steps, grad_clipping, only_return_final
        super().__init__(incoming, {"hid_init": hid_init, "cell_init": cell_init}, mask_input, *options, **kwargs)
        self.nonlinearity = self._activation(nonlinearity)
        self.peepholes, self.unroll_scan, self.precompute_input = peepholes, unroll_scan, precompute_input
        self._add_gates(num_units, ingate=ingate, forgetgate=forgetgate, cell=cell, outgate=outgate)
        for name, gate in {"ingate": ingate, "forgetgate": forgetgate, "outgate": outgate}.items() if peepholes else ():
            if gate.W_cell is None:
                raise ValueError(f"{self._origin}: {name} has no W_cell; give it one, or set peepholes=False")
            self._add(f"W_cell_to_{name}", gate.W_cell, (num_units,))
        self._add_starts((num_units,), cell_init=cell_init, hid_init=hid_init)

    def _cell(self, row: TensorVariable, hidden: TensorVariable, cell: TensorVariable) -> list[TensorVariable]:
        def gate(name: str, seen: TensorVariable | None = None) -> TensorVariable:
            total = self._sum(name, row, hidden)
            peeps = self.peepholes and seen is not None
            return self._gate(name, total + seen * getattr(self, f"W_cell_to_{name}") if peeps else total)

        new = gate("ingate", cell) * gate("cell") + gate("forgetgate", cell) * cell
        return [gate("outgate", new) * self.nonlinearity(new), new]


class GRULayer(_Gated):
    """A layer of gated recurrent units.

    With the default activations, each step computes::

        r = sigmoid(x @ W_in_to_resetgate + h @ W_hid_to_resetgate + b_resetgate)
        u = sigmoid(x @ W_in_to_updategate + h @ W_hid_to_updategate + b_updategate)
        n = tanh(x @ W_in_to_hidden_update + r * (h @ W_hid_to_hidden_update) + b_hidden_update)
        h = (1 - u) * h + u * n

    The update gate weights the new value, whereas in PyTorch and Keras it weights the old state.

    Maps (batch, steps, features) to (batch, steps, num_units), or to (batch, num_units) with `only_return_final`.
    Further input axes are flattened into the features, whose number must be fixed.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_units : int
        The size of the hidden state.
    resetgate : Gate, default Gate(W_cell=None)
        The initializers and activation of the reset gate.
    updategate : Gate, default Gate(W_cell=None)
        Those of the update gate.
    hidden_update : Gate, default Gate(W_cell=None, nonlinearity=nonlinearities.tanh)
        Those of the candidate state.
    hid_init : initializer, array, expression or Layer, default init.Constant(0.0)
        The hidden state before the first step. An initializer or array gives one row, with a leading axis of size 1,
        that all sequences share. A layer gives a row for each sequence. An expression may do either.
    backwards : bool, default False
        Whether to run from the last step to the first. The output keeps the order of the input.
    learn_init : bool, default False
        Whether an initial state that is a parameter is trainable.
    gradient_steps : int, default -1
        How many of the last steps the gradient goes back through, or -1 for all.
    grad_clipping : float, default 0
        If not 0, each element of the gradient of the pre-activations is clipped to this magnitude at every step.
    unroll_scan : bool, default False
        Has no effect.
    precompute_input : bool, default True
        Has no effect.
    mask_input : Layer, tuple or None, default None
        A mask of shape (batch, steps) for sequences of different lengths. Where it is 0, the previous state is kept and
        output, whatever the input holds.
    only_return_final : bool, default False
        Whether to return only the state after the last step that is run, without the axis of steps.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W_in_to_NAME : shared variable of shape (features, num_units)
        The input weights, where NAME is resetgate, updategate or hidden_update.
    W_hid_to_NAME : shared variable of shape (num_units, num_units)
        The recurrent weights.
    b_NAME : shared variable of shape (num_units,)
        The bias. A gate has one, where PyTorch has two.
    hid_init : shared variable of shape (1, num_units)
        The initial state, or the expression or layer that was given for it.

    Examples
    --------
    >>> x, mask = layers.InputLayer((None, 20, 8)), layers.InputLayer((None, 20))
    >>> layers.GRULayer(x, 16, mask_input=mask).output_shape
    (None, 20, 16)
    """

    def __init__(
        self,
        incoming: Incoming,
        num_units: int,
        resetgate: Gate = Gate(W_cell=None),
        updategate: Gate = Gate(W_cell=None),
        hidden_update: Gate = Gate(W_cell=None, nonlinearity=nonlinearities.tanh),
        hid_init: Start = init.Constant(0.0),
        backwards: bool = False,
        learn_init: bool = False,
        gradient_steps: int = -1,
        grad_clipping: float = 0,
        unroll_scan: bool = False,
        precompute_input: bool = True,
        mask_input: Incoming | None = None,
        only_return_final: bool = False,
        **kwargs: Any,
    ) -> None:
        options = backwards, learn_init, gradient_steps, grad_clipping, only_return_final
        super().__init__(incoming, {"hid_init": hid_init}, mask_input, *options, **kwargs)
        self.unroll_scan, self.precompute_input = unroll_scan, precompute_input
        self._add_gates(num_units, updategate=updategate, resetgate=resetgate, hidden_update=hidden_update)
        self._add_starts((num_units,), hid_init=hid_init)

    def _cell(self, row: TensorVariable, hidden: TensorVariable) -> list[TensorVariable]:
        reset, update = (self._gate(name, self._sum(name, row, hidden)) for name in ("resetgate", "updategate"))
        recalled = reset * self._clipped(self._around("hidden_update", hidden))
        proposal = self._gate("hidden_update", self._clipped(self._inward("hidden_update", row) + recalled))
        return [(1 - update) * hidden + update * proposal]
