"""Writes a program in which every attribute of every primitive matters: write_attributes.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import refluent as rf

TYPES = ["bool", "int32", "int64", "float32", "float64"]


def windows(x):
    filters = rf.parameter("filters", [4, 1, 2, 3], "float64")
    yield rf.nn.conv2d(x, filters, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2)
    yield rf.nn.conv_transpose2d(x, rf.parameter("spread", [2, 3, 2, 2], "float64"), stride=2, groups=2)
    yield rf.nn.max_pool2d(x, (2, 3), stride=(1, 2), padding=(1, 1), dilation=(2, 1))


def indexing(x, rows):
    yield from [x[:, :, ::-2], x[:, 1, 1::3], x[rows[0] :, :, rows[1] : rows[1] + 2], rf.take(x, rows, axis=3)]
    yield from [x.at[rows, 1].set(x[0, 0] ** 2), x.at[:, :, rows].add(x[:, :, :1]), x[x > 0]]
    order = rf.argsort(x, axis=2, descending=True)
    yield from [rf.take_along_axis(x, order, axis=2), rf.sort(x, axis=3), rf.permute_dims(x, (2, 0, 3, 1))]
    yield rf.astype(rf.searchsorted(rf.arange(4), rows, side="right"), "float64")


def layers(x):
    weight, bias = (rf.parameter(name, [6], "float64", init=rf.init.normal()) for name in ("weight", "bias"))
    yield from [rf.nn.softmax(x, 1), rf.nn.log_softmax(x, 2), rf.nn.layer_norm(x, [6], weight, bias, eps=0.01)]
    yield from [rf.nn.scaled_dot_product_attention(x, x, x, is_causal=True), rf.nn.gelu(x), rf.nn.group_norm(x, 2)]
    yield from [rf.nn.rms_norm(x, [6], weight, eps=0.1), rf.erfc(x)]
    yield x * rf.random.uniform(rf.shape(x), dtype="float64") * rf.parameter("frozen", [], init=2, trainable=False)


def control_flow(x):
    def step(carries, slices):
        return [rf.tanh(carries[0] + slices[0])], [carries[0] * slices[0]]

    for options in [{"reverse": True}, {"recompute": True}, {"reverse": True, "recompute": True}]:
        [last], [outputs] = rf.scan(step, [x[0]], [x], **options)
        yield last + outputs
    for recompute in (False, True):
        [_, y] = rf.while_loop(lambda i, y: i < 5, lambda i, y: [i + 1, rf.sin(y)], [0, x], recompute=recompute)
        yield y
    [weak, _] = rf.while_loop(lambda t, y: t < 1, lambda t, y: [t + 0.3, y], [0.0, x], max_iterations=9, strict=True)
    yield weak * x
    yield from rf.recompute(lambda xs: [rf.exp(xs[0])], [x])


def numerics(x):
    wide = x[0]
    square = wide @ wide.mT + rf.eye(5)
    yield from [*rf.linalg.lu(wide), *rf.linalg.qr(wide), rf.linalg.qr(wide.mT, mode="complete").R]
    yield from [*rf.linalg.eigh(square), rf.linalg.eigvalsh(square), rf.linalg.cholesky(square)]
    yield from [*rf.linalg.svd(wide, full_matrices=False), rf.linalg.svd(wide).U, rf.linalg.svdvals(wide)]
    yield from [rf.linalg.solve(square, wide), rf.linalg.solve_triangular(square, wide, upper=True)]
    yield rf.linalg.solve_triangular(square / 9, wide, upper=False, transpose=True, unit_diagonal=True)
    yield from (getattr(rf.special, name)(rf.sigmoid(x) / 2 + 0.4) for name in ("gammaln", "erfinv", "erfcinv"))
    yield rf.vmap(lambda row: row * rf.random.uniform([6], dtype="float64"))(x)


def main(folder):
    with rf.Program(seed=11, default_dtype="float64") as program:
        x, rows = rf.data("x", [None, 2, 5, 6], "float64"), rf.data("rows", [3], "int64")
        values = [*windows(x), *indexing(x, rows), *layers(x), *control_flow(x), *numerics(x)]
        loss = sum(rf.mean(rf.sin(value)) for value in values)
        [slope] = rf.gradients(loss, [x])
        curvature = rf.gradients(slope**2, [x, program.var("filters")])
        converted = [rf.astype(rf.astype(3 * x[0, 0], first), second) for first in TYPES for second in TYPES]
        program.outputs = [*values, slope, *curvature, *converted]
    program.save(folder / "attributes.pb")
    data = {"x": np.random.default_rng(1).normal(size=(3, 2, 5, 6)), "rows": np.array([1, 2, 1])}
    np.savez_compressed(folder / "attributes_data.npz", **data)
    outputs = rf.Executor("reference").run(program, data, program.outputs, rf.Scope())
    np.savez_compressed(folder / "attributes_outputs.npz", *outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
