"""Seeded random programs that nest scan, StaticRNN, cond and while, with captures, shared values and dynamic sizes.

Every op is smooth and bounded, so that finite differences are a fair judge.
"""

import random

import numpy as np
import refluent as rf

WIDTH = 3
KINDS = ("scalar", "vector", "rows", "square")


class Generator:
    """A pool maps each kind to the values of that kind in sight. "rows" has a size that only the feed decides.

    If it is `even`, the data decides no other size, and only the lengths of loops.
    """

    def __init__(self, seed, dtype, draws=True, even=False):
        self.random, self.dtype, self.draws, self.even = random.Random(seed), dtype, draws, even
        self.blocks_left = self.random.randint(2, 4)

    def pick(self, pool, kind=None):
        values = pool[kind or self.random.choice(KINDS)]
        return values[-1] if self.random.random() < 0.5 else self.random.choice(values)

    def count(self, pool, limit):
        """An integer below `limit` that depends on the data, and so on the step."""
        return rf.astype(rf.floor(7 * self.pick(pool, "scalar") + 0.3137), "int64") % limit

    def grow(self, pool, steps):
        pool = {kind: list(values) for kind, values in pool.items()}
        for _ in range(steps):
            make = self.plain
            if self.blocks_left and self.random.random() < 0.45:
                self.blocks_left -= 1
                make = self.random.choice([self.scan, self.scan, self.static_rnn, self.cond, self.loop, self.call])
            for kind, value in make(pool):
                pool[kind].append(value)
        return pool

    def plain(self, pool):
        kind = self.random.choice(KINDS)
        x, y = self.pick(pool, kind), self.pick(pool, kind)
        scalar, vector, rows, square = (self.pick(pool, each) for each in KINDS)

        def joined():
            return rf.tanh(rf.concat([rows, self.pick(pool, "rows")], axis=1) @ rf.concat([square, square.T]))

        def gated():
            wide = rows @ rf.concat([square, self.pick(pool, "square")], axis=1)
            return rf.sigmoid(wide[:, :WIDTH]) * rf.tanh(wide[:, WIDTH:])

        def slope():
            return rf.tanh(rf.gradients(rf.sin(x * rf.cos(y + scalar)), [x])[0])

        choices = [
            (kind, lambda: rf.sin(x + y)),
            (kind, lambda: x * y),
            (kind, lambda: rf.tanh(x - scalar)),
            (kind, lambda: x / (1.5 + y * y)),
            (kind, lambda: rf.where(x > 0.0371, rf.sqrt(x + 0.2), y)),
            (kind, lambda: rf.tanh(rf.nn.dropout(x, 0.3 if self.draws else 0))),
            (kind, slope),
            ("rows", lambda: rf.tanh(rows @ square + vector)),
            ("rows", lambda: rf.nn.softmax(rows * vector, axis=-1)),
            ("rows", lambda: rf.flip(rows, axis=0) * scalar),
            ("rows", joined),
            ("rows", gated),
            ("square", lambda: rf.tanh(rows.T @ self.pick(pool, "rows"))),
            ("square", lambda: rf.sin(square.T * vector)),
            ("vector", lambda: rf.sin(rf.sum(rows, axis=0))),
            ("vector", lambda: rf.tanh(square @ vector)),
            ("vector", lambda: square[self.count(pool, WIDTH)]),
            (
                "vector",
                lambda: rf.sin(rf.sum(rf.cos(square[: 2 if self.even else self.count(pool, WIDTH + 1)]), axis=0)),
            ),
            ("vector", lambda: rf.cumulative_prod(vector)),
            ("scalar", lambda: rf.sin(rf.sum(x))),
        ]
        kind, build = self.random.choice(choices)
        return [(kind, build())]

    def kinds(self, least=1):
        return self.random.choices(KINDS, k=self.random.randint(least, 2))

    def body(self, pool, kinds, arguments, results):
        pool = {kind: list(values) for kind, values in pool.items()}
        for kind, value in zip(kinds, arguments, strict=True):
            pool[kind].append(value)
        pool = self.grow(pool, self.random.randint(1, 3))
        return [self.pick(pool, kind) for kind in results]

    def sequences(self, pool, kinds, length):
        ramp = rf.astype(rf.arange(length), self.dtype)
        values = [self.pick(pool, kind) for kind in kinds]
        return [rf.cos(rf.reshape(ramp, (length, *[1] * value.ndim)) + value) for value in values]

    def summarize(self, kinds, stacks):
        # The last step is weighted apart, so that the order of the steps matters.
        totals = [rf.sum(stack, axis=0) + rf.sum(stack[-1:], axis=0) for stack in stacks]
        return [(kind, rf.sin(total)) for kind, total in zip(kinds, totals, strict=True)]

    def length(self, pool):
        return self.random.choice([lambda: 0, lambda: 1, lambda: 3, lambda: 5, lambda: self.count(pool, 4)])()

    def scan(self, pool):
        carries, slices, outputs, length = self.kinds(), self.kinds(0), self.kinds(0), self.length(pool)

        def step(carried, sliced):
            results = self.body(pool, slices + carries, sliced + carried, carries + outputs)
            return results[: len(carries)], results[len(carries) :]

        last, stacks = rf.scan(
            step,
            [self.pick(pool, kind) for kind in carries],
            self.sequences(pool, slices, length),
            length=length,
            reverse=self.random.random() < 0.3,
            recompute=self.random.random() < 0.1,
        )
        return [*zip(carries, last, strict=True), *self.summarize(outputs, stacks)]

    def static_rnn(self, pool):
        memory, sliced, output = self.random.choices(KINDS, k=3)
        rnn = rf.StaticRNN()
        with rnn.step():
            x = rnn.step_input(self.sequences(pool, [sliced], 3)[0])
            h = rnn.memory(init=rf.sin(self.pick(pool, memory)))
            new_h, y = self.body(pool, [sliced, memory], [x, h], [memory, output])
            rnn.update_memory(h, new_h)
            rnn.step_output(y)
        return self.summarize([output], [rnn()])

    def cond(self, pool):
        kinds = self.kinds()

        def branch(rows):
            *results, square = self.body(pool, [], [], [*kinds, "square"])
            return [*results, square[:rows]]

        rows = 2 if self.even else self.random.choice([1, 2])
        *results, uneven = rf.cond(self.count(pool, 2) == 0, lambda: branch(2), lambda: branch(rows))
        return [("vector", rf.mean(uneven, axis=0)), *zip(kinds, results, strict=True)]

    def loop(self, pool):
        carries, outputs = self.kinds(), self.kinds(0)
        limit = self.count(pool, 4)

        def step(count, *carried):
            results = self.body(pool, carries, carried, carries + outputs)
            return [count + 1, *results[: len(carries)]], results[len(carries) :]

        (_, *last), stacks = rf.while_loop(
            lambda count, *_: count < limit,
            step,
            [rf.asarray(0), *(self.pick(pool, kind) for kind in carries)],
            max_iterations=self.random.choice([None, 2]),
            collect=True,
            recompute=self.random.random() < 0.1,
        )
        return [*zip(carries, last, strict=True), *self.summarize(outputs, stacks)]

    def call(self, pool):
        given, results = self.kinds(), self.kinds()
        arguments = [self.pick(pool, kind) for kind in given]
        values = rf.recompute(lambda inside: self.body(pool, given, inside, results), arguments)
        return list(zip(results, values, strict=True))


def random_function(seed, dtype="float64", **options):
    """A function of one value of each kind, which gives a list with one scalar."""

    def function(*inputs):
        pool = Generator(seed, dtype, **options).grow({kind: [x] for kind, x in zip(KINDS, inputs, strict=True)}, 6)
        terms = [rf.sum(rf.sin(value)) for values in pool.values() for value in values]
        return [sum(terms[1:], terms[0])]

    return function


def random_program(seed, dtype="float64", trains=False):
    """A program with a scalar "target" and its gradients "slope.0" to "slope.3", and a feed for its inputs.

    If it trains, every input but "rows" is a parameter.
    """
    rng = np.random.default_rng(seed)
    shapes = {"scalar": (), "vector": (WIDTH,), "rows": (int(rng.choice([0, 1, 2, 4, 4])), WIDTH)}
    feed = {kind: rng.uniform(-1, 1, shapes.get(kind, (WIDTH, WIDTH))).astype(dtype) for kind in KINDS}
    with rf.Program(seed=seed) as program:

        def declare(kind):
            if trains and kind != "rows":
                return rf.parameter(kind, feed[kind].shape, dtype, init=feed.pop(kind))
            return rf.data(kind, (None, WIDTH) if kind == "rows" else feed[kind].shape, dtype)

        inputs = [declare(kind) for kind in KINDS]
        target = rf.identity(*random_function(seed, dtype)(*inputs), name="target")
        rf.gradients(target, inputs, name="slope")
        if trains:
            rf.optim.SGD(lr=0.01, momentum=0.9).minimize(target)
    return program, feed
