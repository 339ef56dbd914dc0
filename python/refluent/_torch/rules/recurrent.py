"""Recurrent layers, each as one loop for every layer and direction."""

import functools
from collections.abc import Callable
from typing import Any

import torch

import refluent as rf
from refluent._torch.rules.layers import dropout
from refluent._torch.rules.table import rule
from refluent._torch.trace import current

type States = list[rf.Variable]
type Direction = Callable[[rf.Variable, States, list[Any], bool], tuple[rf.Variable, States]]


def _scanned(step: Callable[..., States], xs: rf.Variable, states: States, weights: list[Any], reverse: bool) -> Any:
    w_ih, w_hh, b_ih, b_hh, *_ = weights

    def body(carries: States, slices: States) -> tuple[States, States]:
        following = step(slices[0] + rf.nn.linear(carries[0], w_hh, b_hh), *carries[1:])
        return following, following[:1]

    last, [outputs] = rf.scan(body, states, [rf.nn.linear(xs, w_ih, b_ih)], reverse=reverse)
    return outputs, last


def _lstm_step(gates: rf.Variable, cell: rf.Variable) -> States:
    admitted, kept, candidate, shown = rf.split(gates, 4, -1)
    cell = rf.sigmoid(kept) * cell + rf.sigmoid(admitted) * rf.tanh(candidate)
    return [rf.sigmoid(shown) * rf.tanh(cell), cell]


@rule("lstm_cell")
def _lstm_cell(x: rf.Variable, states: States, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> States:
    return _lstm_step(rf.nn.linear(x, w_ih, b_ih) + rf.nn.linear(states[0], w_hh, b_hh), states[1])


@rule("gru_cell")
def _gru_cell(x: rf.Variable, hidden: rf.Variable, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Any:
    given, recalled = rf.split(rf.nn.linear(x, w_ih, b_ih), 3, -1), rf.split(rf.nn.linear(hidden, w_hh, b_hh), 3, -1)
    candidate = rf.tanh(given[2] + rf.sigmoid(given[0] + recalled[0]) * recalled[2])
    return candidate + rf.sigmoid(given[1] + recalled[1]) * (hidden - candidate)


def _lstm(xs: rf.Variable, states: States, weights: list[Any], reverse: bool) -> Any:
    w_ih, w_hh, b_ih, b_hh, *projection = weights

    def projected(gates: rf.Variable, cell: rf.Variable) -> States:
        hidden, cell = _lstm_step(gates, cell)
        return [rf.nn.linear(hidden, projection[0]), cell]

    if projection:
        return _scanned(projected, xs, states, weights, reverse)
    bias = None if b_ih is None else b_ih + b_hh
    outputs, *last = rf.nn.lstm(xs, states[0], states[1], w_ih, w_hh, bias, reverse=reverse)
    return outputs, last


def _gru(xs: rf.Variable, states: States, weights: list[Any], reverse: bool) -> Any:
    w_ih, w_hh, b_ih, b_hh = weights
    outputs, last = rf.nn.gru(xs, states[0], w_ih, w_hh, b_ih, b_hh, reverse=reverse)
    return outputs, [last]


def _stacked(direction: Direction, xs: rf.Variable, initial: Any, weights: list[Any], *options: Any) -> Any:
    has_biases, layers, p, training, is_bidirectional, batch_first = options
    initial, directions = initial if isinstance(initial, list) else [initial], 1 + is_bidirectional
    count = len(weights) // (layers * directions)
    xs, finals = xs.swapaxes(0, 1) if batch_first else xs, []
    for layer in range(layers):
        if layer > 0 and training and p > 0:
            current().note_draw()
            xs = dropout(xs, p)
        outputs = []
        for place in range(layer * directions, (layer + 1) * directions):
            own = weights[place * count : (place + 1) * count]
            own = own if has_biases else [*own[:2], None, None, *own[2:]]
            output, last = direction(xs, [state[place] for state in initial], own, place % directions == 1)
            outputs.append(output)
            finals.append(last)
        xs = rf.concat(outputs, -1)
    return xs.swapaxes(0, 1) if batch_first else xs, *(rf.stack(states) for states in zip(*finals))


def _examples(xs: torch.Tensor, initial: Any, *arguments: Any) -> tuple[torch.Tensor, ...]:
    """PyTorch's own would take every step."""
    states = initial if isinstance(initial, list) else [initial]
    *_, is_bidirectional, batch_first = arguments
    steps = xs.transpose(0, 1) if batch_first else xs
    outputs = xs.new_empty(*steps.shape[:2], states[0].shape[-1] * (1 + is_bidirectional))
    return outputs.transpose(0, 1) if batch_first else outputs, *(state.new_empty(state.shape) for state in states)


_DIRECTIONS: dict[str, Direction] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": functools.partial(_scanned, lambda gates: [rf.tanh(gates)]),
    "rnn_relu": functools.partial(_scanned, lambda gates: [rf.relu(gates)]),
}
for _name, _direction in _DIRECTIONS.items():
    rule(f"{_name}.input", examples=_examples)(functools.partial(_stacked, _direction))
