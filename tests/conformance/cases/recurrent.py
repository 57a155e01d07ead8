"""RNN, LSTM and GRU layers: values, gradients and the order of their parameters."""

from _support import f32, f64, length_mask, probe, randn, through
from lasagne import layers as L
from lasagne import nonlinearities as N


def recurrent(kind, shape=(2, 4, 3), units=2, lengths=None, **options):
    values = [randn(*shape)]
    if lengths:
        options["mask_input"] = L.InputLayer((None, shape[1]), name="mask")
        values.append(length_mask(lengths, shape[1]))
    return probe(kind(L.InputLayer((None, *shape[1:])), units, **options), *values)


@f64
def case_rnn_defaults():
    return recurrent(L.RecurrentLayer, units=4)


@f64
def case_rnn_masked_backwards():
    return recurrent(L.RecurrentLayer, lengths=[4, 2], backwards=True, nonlinearity=N.tanh)


@f64
def case_rnn_clipping_and_learned_start():
    return recurrent(L.RecurrentLayer, nonlinearity=N.tanh, grad_clipping=0.3, learn_init=True)


@f64
def case_lstm_defaults():
    return recurrent(L.LSTMLayer)


@f32
def case_lstm_final_state_without_peepholes():
    return recurrent(L.LSTMLayer, units=3, peepholes=False, only_return_final=True)


@f64
def case_lstm_masked():
    return recurrent(L.LSTMLayer, (3, 4, 2), lengths=[4, 1, 0], learn_init=True)


@f64
def case_lstm_backwards_final_state():
    return recurrent(L.LSTMLayer, lengths=[2, 4], backwards=True, only_return_final=True)


@f64
def case_lstm_clipping():
    return recurrent(L.LSTMLayer, grad_clipping=0.05)


@f64
def case_lstm_gradient_steps():
    return recurrent(L.LSTMLayer, (2, 5, 3), gradient_steps=2, learn_init=True)


@f64
def case_lstm_unrolled():
    return recurrent(L.LSTMLayer, (2, 3, 2), unroll_scan=True, precompute_input=False)


@f32
def case_gru_defaults():
    return recurrent(L.GRULayer, units=3)


@f64
def case_gru_masked_backwards():
    return recurrent(L.GRULayer, lengths=[3, 4], backwards=True, learn_init=True)


@f64
def case_gru_clipping():
    return recurrent(L.GRULayer, grad_clipping=0.1)


@f64
def case_start_state_from_a_layer():
    start = L.DenseLayer(L.InputLayer((None, 4)), 2, nonlinearity=N.tanh)
    return probe(L.GRULayer(L.InputLayer((None, None, 3)), 2, hid_init=start), randn(2, 3, 3), randn(2, 4))


@f64
def case_custom_recurrence():
    inward = L.DenseLayer(L.InputLayer((None, 3)), 2, nonlinearity=N.tanh, name="in")
    around = L.DenseLayer(L.DenseLayer(L.InputLayer((None, 2)), 4, name="up"), 2, name="down")
    return through(lambda below: L.CustomRecurrentLayer(below, inward, around, N.tanh), 2, 4, 3)
