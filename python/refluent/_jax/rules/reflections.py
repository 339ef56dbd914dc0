"""QR in LAPACK's packed form: R in the upper triangle, and below it the vectors of Householder reflections."""

import refluent as rf
from refluent._jax.importer import Call, Variables, rule
from refluent._jax.types import Size, sizes_of


def _numbers(count: Size) -> rf.Variable:
    return rf.arange(count, dtype=rf.int64)


def _reflected(a: rf.Variable, vector: rf.Variable, scale: rf.Variable) -> rf.Variable:
    """(I - scale v v^T) a."""
    return a - (scale[..., None] * vector)[..., None] * (vector[..., None, :] @ a)


@rule("geqrf")
def _factor(call: Call, a: rf.Variable) -> Variables:
    rows, columns = map(_numbers, sizes_of(a)[-2:])

    def step(carries: Variables, slices: Variables) -> tuple[Variables, Variables]:
        [a], [k] = carries, slices
        column, top = a[..., k], a[..., k, k]
        below = rf.where(rows > k, column, 0)
        is_done, length = rf.all(below == 0, axis=-1), rf.hypot(top, rf.linalg.vector_norm(below, axis=-1))
        # The sign that avoids cancellation.
        diagonal = rf.where(is_done, top, rf.where(rf.signbit(top), length, -length))
        scale = rf.where(is_done, 0, (diagonal - top) / diagonal)
        vector = rf.where(rows == k, 1, below / rf.where(is_done, 1, top - diagonal)[..., None])
        packed = rf.where(rows < k, column, rf.where(rows == k, diagonal[..., None], vector))
        return [rf.where(columns > k, _reflected(a, vector, scale), rf.where(columns == k, packed[..., None], a))], [
            scale
        ]

    [packed], [scales] = rf.scan(step, [a], [_numbers(call.size(call.node.outputs[1].aval.shape[-1]))])
    return [packed, rf.moveaxis(scales, 0, -1)]


@rule("householder_product")
def _orthogonal_factor(_: Call, packed: rf.Variable, scales: rf.Variable) -> Variables:
    rows, columns = map(_numbers, sizes_of(packed)[-2:])

    def step(carries: Variables, slices: Variables) -> tuple[Variables, Variables]:
        [q], [k] = carries, slices
        vector = rf.where(rows > k, packed[..., k], rf.astype(rows == k, q.dtype))
        return [_reflected(q, vector, scales[..., k])], []

    identity = rf.broadcast_to(rf.astype(rows[:, None] == columns, packed.dtype), sizes_of(packed))
    return rf.scan(step, [identity], [_numbers(sizes_of(scales)[-1])], reverse=True)[0]
