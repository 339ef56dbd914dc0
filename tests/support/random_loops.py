"""Seeded random loops over small arrays of every type, to try the machine code that they become.

Every float is a small whole number, so no order of summing can change a result, and the reference must agree exactly.
"""

import random

import numpy as np
import refluent as rf

FLOATS = ["float64", "float64", "float32"]
DTYPES = [*FLOATS, "int64", "int32", "bool"]
SIZES = [1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33]


class Generator:
    def __init__(self, seed):
        self.random, self.numbers, self.feed = random.Random(seed), np.random.default_rng(seed), {}
        self.blocks_left = self.random.randint(1, 5)

    def shape(self):
        while np.prod(shape := [self.random.choice(SIZES) for _ in range(self.random.randint(0, 3))]) > 150:
            pass
        return shape

    def fresh(self, shape, dtype, pool=None):
        """An input, a constant or, from a pool, some value that is made to fit."""
        if pool and self.random.random() < 0.7:
            return self.fitted(self.pick(pool), shape, dtype)
        array = self.numbers.integers(-4, 5, shape).astype(dtype)
        if pool is not None or self.random.random() < 0.2:
            return rf.asarray(array)
        self.feed[name := f"x{len(self.feed)}"] = array
        return rf.data(name, shape, dtype)

    def pick(self, pool):
        return pool[-1] if self.random.random() < 0.4 else self.random.choice(pool)

    def fitted(self, x, shape, dtype):
        if list(x.shape) != list(shape):
            count, flat = int(np.prod(shape)), rf.reshape(x, [-1])
            flat = rf.reshape(rf.broadcast_to(flat, [count // flat.shape[0] + 1, flat.shape[0]]), [-1])
            x = rf.reshape(flat[:count], shape)
        return rf.astype(x, dtype)

    def number(self, pool):
        x = self.pick(pool)
        return rf.astype(x, self.random.choice(DTYPES[:-1])) if x.dtype == "bool" else x

    def index(self, pool, size, shape=()):
        places = rf.clip(self.fresh(shape, "int64", pool), -size, size - 1)
        return places if self.random.random() < 0.5 else (places * 5 + 3) % size

    def arithmetic(self, pool):
        x = self.number(pool)
        shape = [1 if self.random.random() < 0.2 else size for size in x.shape][self.random.randint(0, 1) :]
        y = self.fresh(shape, x.dtype, pool)
        flag = self.random.choice([x < y, x <= y, x == y, x != y, self.fresh(shape, "bool", pool)])
        other = self.fresh(x.shape, "bool", pool)
        choices = [lambda: x + y, lambda: x - y, lambda: x * y, lambda: rf.maximum(x, y), lambda: rf.minimum(y, x)]
        choices += [lambda: -x, lambda: rf.abs(x), lambda: rf.sign(x), lambda: rf.where(flag, x, y), lambda: x % 3]
        choices += [
            lambda: flag & other,
            lambda: flag | ~other,
            lambda: flag ^ other,
            lambda: rf.where(flag, other, flag),
        ]
        return self.random.choice(choices)()

    def function(self, pool):
        x = rf.astype(self.pick(pool), self.random.choice(FLOATS))
        functions = [rf.exp, rf.tanh, rf.sin, rf.cos, rf.sigmoid, rf.expm1, rf.sinh, rf.cosh, rf.atan, rf.erf]
        functions += [lambda x: rf.log(x * x + 1), lambda x: rf.sqrt(rf.abs(x)), lambda x: 3 / (x * x + 1)]
        return rf.floor(self.random.choice(functions)(x / 2) * 3 + 0.137)

    def rearrangement(self, pool):
        x = self.pick(pool)
        if x.ndim == 0:
            return rf.stack([x, self.fresh([], x.dtype, pool), x])
        axis = self.random.randrange(x.ndim)
        part = slice(self.random.randrange(x.shape[axis]), None, self.random.choice([1, 1, 2, -1]))
        choices = [
            lambda: x[(slice(None),) * axis + (part,)],
            lambda: rf.permute_dims(x, self.random.sample(range(x.ndim), x.ndim)),
            lambda: rf.roll(x, 1, axis=axis),
            lambda: rf.concat([x, self.fresh(x.shape, x.dtype, pool)], axis=axis) if np.prod(x.shape) < 100 else x,
            lambda: self.fitted(x, self.shape(), self.random.choice(DTYPES)),
        ]
        return self.random.choice(choices)()

    def reduction(self, pool):
        x = self.number(pool)
        if x.ndim == 0:
            return rf.any(x > 0)
        axis = self.random.randrange(x.ndim)
        axes = tuple(self.random.sample(range(x.ndim), self.random.randint(1, x.ndim)))
        choices = [lambda f=f: f(x, axis=axes) for f in (rf.sum, rf.sum, rf.max, rf.min)]
        choices += [lambda f=f: f(x, axis=axis) for f in (rf.argmax, rf.argmin, rf.sort, rf.cumulative_sum)]
        return self.random.choice([*choices, lambda: rf.all(x > -3, axis=axes)])()

    def product(self, pool):
        rows, depth, columns = (self.random.choice(SIZES) for _ in range(3))
        batch, dtype = self.random.choice([[], [], [2]]), self.random.choice(FLOATS)
        a, b = self.fresh([*batch, rows, depth], dtype, pool), self.fresh([depth, columns], dtype, pool)
        return (a @ b if self.random.random() < 0.7 else b.mT @ a.mT)[..., :9, :9]

    def indexing(self, pool):
        x = self.number(pool)
        if x.ndim == 0:
            return x
        places = self.index(pool, x.shape[0], self.random.choice([[], [], [1], [3]]))
        rows, axis = self.fresh([*places.shape, *x.shape[1:]], x.dtype, pool), self.random.randrange(x.ndim)
        along = [2 if each == axis else size for each, size in enumerate(x.shape)]
        choices = [lambda: x[places], lambda: x.at[places].set(rows), lambda: x.at[places].add(rows)]
        choices += [lambda: rf.take(x, self.index(pool, x.shape[axis], [2]), axis=axis)]
        choices += [lambda: rf.take_along_axis(x, self.index(pool, x.shape[axis], along), axis=axis)]
        return self.random.choice(choices)()

    def next_carries(self, pool, carries):
        inner = self.grow([*pool[-3:], *self.random.sample(pool, 2), *carries])
        results = []
        for carry in carries:
            kind = self.random.random()
            if kind < 0.2 and carry.ndim > 0:
                row = self.fresh(carry.shape[1:], carry.dtype, inner)
                results.append(carry.at[self.index(inner, carry.shape[0])].set(row))
            else:
                results.append(self.fitted(self.pick(carries if kind < 0.35 else inner), carry.shape, carry.dtype))
        return results, inner

    def carries(self, pool):
        return [self.pick(pool) for _ in range(self.random.choice([1, 2, 3, 3, 9]))]

    def scan(self, pool):
        steps = self.random.choice([1, 2, 3, 6])
        sequences = [self.fresh([steps, *self.shape()[:1]], self.random.choice(DTYPES), pool), rf.arange(steps)]

        def step(carries, slices):
            results, inner = self.next_carries([*pool, *slices], carries)
            return results, [self.pick(inner)]

        last, stacks = rf.scan(step, self.carries(pool), sequences, reverse=self.random.random() < 0.3)
        return [*last, *(stack if np.prod(stack.shape) < 300 else stack[-1] for stack in stacks)]

    def loop(self, pool):
        limit = self.index(pool, 5)
        start = [rf.asarray(0), *self.carries(pool)]
        return rf.while_loop(
            lambda i, *_: i < limit, lambda i, *rest: [i + 1, *self.next_carries(pool, rest)[0]], start
        )

    def cond(self, pool):
        values = self.carries(pool)
        return rf.cond(self.fresh([], "bool", pool), *[lambda: self.next_carries(pool, values)[0]] * 2)

    def grow(self, pool):
        pool = list(pool)
        plain = [self.arithmetic] * 4 + [self.function, self.rearrangement, self.reduction, self.product, self.indexing]
        for _ in range(self.random.choice([1, 3, 6, 15])):
            if self.blocks_left and self.random.random() < 0.2:
                self.blocks_left -= 1
                pool += self.random.choice([self.scan, self.loop, self.cond])(pool)
            else:
                x = self.random.choice(plain)(pool)
                pool.append(x if x.dtype == "bool" else rf.clip(x, -9, 9))
        return pool


def random_loop(seed):
    """A program, its feed, and what to fetch."""
    generator = Generator(seed)
    with rf.Program() as program:
        pool = [generator.fresh(generator.shape(), generator.random.choice(DTYPES)) for _ in range(5)]
        fetch = generator.random.choice([generator.scan, generator.scan, generator.loop])(pool)
    return program, generator.feed, list(fetch)
