"""Writes the files of today's format, which every later release must open: write.py FOLDER"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import refluent as rf

SMOOTH = "abs acos asin asinh atan atanh cos cosh erf exp expm1 log log1p negative relu sigmoid sin sinh sqrt tan tanh"
ROUGH = "ceil floor round sign signbit trunc"
PAIRED = "atan2 divide floor_divide maximum minimum nextafter pow remainder equal not_equal less less_equal"
BITWISE = "and or xor left_shift right_shift"


def array_ops(x, labels):
    """With the model below, these use every primitive."""
    unit = rf.sigmoid(x[:, 0])
    order = rf.argsort(unit, axis=-1)
    yield from (getattr(rf, name)(unit) for name in SMOOTH.split())
    yield from (getattr(rf, name)(3 * x) for name in ROUGH.split())
    yield from (getattr(rf, name)(unit, unit.mT) for name in PAIRED.split())
    yield from (getattr(rf, f"bitwise_{name}")(order, 2) for name in BITWISE.split())
    yield from [rf.acosh(2 + unit), ~order, rf.min(x, axis=2), rf.argmax(x, axis=2), rf.argmin(x, axis=3)]
    yield from [rf.cumulative_sum(unit, axis=1), rf.cumulative_prod(unit, axis=2), rf.concat([unit, x[:, 0]])]
    yield from [rf.searchsorted(rf.linspace(0, 1, 5), unit), x.at[labels].set(1), rf.all_reduce(unit)]
    yield from [
        rf.check(unit, unit > 0, "a sigmoid is positive"),
        rf.random.integers((5,), 0, 100),
        x[labels, 0, labels],
    ]


def model(x):
    filters, w = rf.parameter("filters", [3, 1, 3, 3]), rf.parameter("权重/w", [12, 12])
    statistics = [rf.parameter(name, [3], init=1, trainable=False) for name in ("mean", "variance")]
    images = rf.nn.max_pool2d(rf.nn.batch_norm(rf.nn.conv2d(x, filters, padding=1), *statistics), 2)

    def step(carries, _):
        h = rf.nn.dropout(rf.tanh(carries[0] @ w), 0.25)
        return [rf.cond(rf.sum(h) > 0, lambda: h, lambda: -h)], []

    [h], _ = rf.scan(step, [rf.reshape(images, (-1, 12))], length=5, recompute=True)
    [h] = rf.while_loop(lambda h: rf.max(h) < 2, lambda h: [1.5 * h], [h], max_iterations=6)
    [h] = rf.custom_gradient(lambda xs: [rf.sin(xs[0])], lambda xs, _, slopes: [slopes[0] * rf.cos(xs[0])], [h])
    [logits] = rf.recompute(lambda xs: [xs[0] @ rf.parameter("head", [12, 3])], [h])
    return logits


def main(folder):
    with rf.Program(seed=7) as program:
        x, labels = rf.data("x", [None, 1, 4, 4]), rf.data("labels", [None], "int64")
        loss = rf.nn.cross_entropy(model(x), labels, name="loss")
        rf.optim.Adam(lr=0.01).minimize(loss)
        program.outputs = [loss, program.var("x@GRAD"), *array_ops(x, labels)]
    folder.mkdir()
    program.save(folder / "program.pb")
    program.save(folder / "program.pbtxt")
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(4, 1, 4, 4)).astype("float32"), "labels": rng.integers(0, 3, 4)}
    np.savez(folder / "data.npz", **data)

    for name, epochs in [("checkpoint", 1), ("resumed", 2)]:
        options = f"--batch-size 2 --fetch loss --epochs {epochs} --checkpoint {name}.safetensors --device reference"
        subprocess.run(f"refluent train program.pb --data data.npz {options}".split(), cwd=folder, check=True)
    scope = rf.Scope()
    scope.load(folder / "checkpoint.safetensors")
    np.savez_compressed(folder / "outputs.npz", *rf.Executor("reference").run(program, data, program.outputs, scope))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
