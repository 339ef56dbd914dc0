"""uint32 and uint64, which devices compute with as signed integers."""

import operator

import numpy as np
import pytest
import refluent as rf
from programs import DEVICES

OPERATORS = ["add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "lshift", "rshift", "lt", "le", "gt", "eq"]
TYPES = ["uint32", "uint64"]


def samples(dtype):
    top = np.iinfo(dtype).max
    edges = [0, 1, 2, 3, 7, 31, 32, 33, 63, 64, top // 2, top // 2 + 1, top // 2 + 2, top - 1, top]
    return np.concatenate([np.array(edges, dtype), np.random.default_rng(0).integers(0, top, 6, dtype)])


def same(got, want):
    assert got.dtype == want.dtype
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", OPERATORS)
def test_operators_agree_with_numpy(name, dtype, device):
    function, x = getattr(operator, name), samples(dtype)
    with np.errstate(all="ignore"):
        same(rf.jit(function, device=device)(x[:, None], x), function(x[:, None], x))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TYPES)
def test_powers_wrap_around(dtype, device):
    x = samples(dtype)
    want = [[pow(int(base), int(exponent), np.iinfo(dtype).max + 1) for exponent in x] for base in x]
    same(rf.jit(lambda x: x[:, None] ** x, device=device)(x), np.array(want, dtype))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "text",
    [
        "m.max(x)",
        "m.min(x[1:])",
        "m.argmax(x)",
        "m.argmin(x[::-1])",
        "m.sort(x)",
        "m.argsort(x, stable=True)",
        "m.searchsorted(m.sort(x), x)",
        "m.maximum(x, x[::-1])",
        "m.minimum(x, x[::-1])",
        "m.abs(x)",
        "m.sign(x)",
        "~x",
        "m.sum(x)",
        "m.cumulative_sum(x)",
        "x // np.array([5], x.dtype)",
        "x > np.array([5], x.dtype)",
        "m.where(x > 5, x, x[::-1])",
        "m.concat([x, x])",
    ],
)
def test_functions_agree_with_numpy(text, dtype, device):
    x = samples(dtype)
    same(
        rf.jit(lambda x: eval(text, {"m": rf, "np": np, "x": x}), device=device)(x),
        eval(text, {"m": np, "np": np, "x": x}),
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("other", ["bool", "int32", "int64", "float32", "float64", *TYPES])
def test_conversions(dtype, other, device):
    x = samples(dtype)
    same(rf.jit(lambda x: x.astype(other), device=device)(x), x.astype(other))
    given = np.array([0, 1, 5, 2**30] + [-1, -7] * (other[0] == "i")).astype(other)
    same(rf.jit(lambda x: x.astype(dtype), device=device)(given), given.astype(dtype))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TYPES)
def test_floats_saturate(dtype, device):
    top = np.iinfo(dtype).max
    got = rf.jit(lambda x: x.astype(dtype), device=device)(np.array([np.nan, -3, 2.9, 0.75 * top, 1e30]))
    same(got, np.array([0, 0, 2, int(0.75 * top), top], dtype))


@pytest.mark.parametrize("device", DEVICES)
def test_they_pass_through_loops_files_and_inner_fetches(device, tmp_path):
    with rf.Program() as program:
        start = rf.data("start", [], "uint64")
        factor = rf.asarray(np.uint64(2**63 + 5), dtype=rf.uint64)
        [last], _ = rf.scan(
            lambda carry, _: ([rf.add(carry[0] * factor, carry[0] >> 60, name="h")], []), [start], length=3
        )
        program.outputs = [rf.identity(last, name="last")]
    want = [2**64 - 3]
    for _ in range(3):
        want.append((want[-1] * (2**63 + 5) + (want[-1] >> 60)) % 2**64)
    for name in ("hash.pb", "hash.pbtxt"):
        program.save(tmp_path / name)
        last, steps = rf.Executor(device).run(
            rf.Program.load(tmp_path / name), {"start": np.uint64(want[0])}, ["last", "h"]
        )
        same(last, np.uint64(want[-1]))
        same(steps, np.array(want[1:], "uint64"))


def test_they_come_only_by_name_or_through_jit():
    with rf.Program():
        assert rf.asarray(np.ones(2, "uint32")).dtype == rf.int64
        x = rf.data("x", [], "uint32")
        assert [rf.result_type(x, y) for y in (1, x.astype("int32"), x.astype("uint64"))] == [
            "uint32",
            "int64",
            "uint64",
        ]


def test_what_does_not_fit_is_refused():
    with rf.Program() as program:
        x = rf.data("x", [], "uint32")
        with pytest.raises(rf.Error, match="uint32 cannot hold -1"):
            x + -1
        with pytest.raises(rf.Error, match="a parameter cannot be uint32"):
            rf.parameter("w", [], dtype="uint32", init=rf.init.zeros())
        with pytest.raises(rf.Error, match="differ in their number of bits"):
            rf.bitcast(x, "float64")
    for number in (np.int32(-1), 2**32):
        with pytest.raises(rf.Error, match="cannot hold every"):
            rf.Executor().run(program, {x: number}, x)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [1, 1000])
def test_bitcast_and_threefry(device, count):
    x = np.linspace(-2, 3, count, dtype="float32")
    same(rf.jit(lambda x: rf.bitcast(x, "uint32"), device=device)(x), x.view("uint32"))
    # The generator's published test vectors, alone and in a compiled loop.
    keys = np.array([0, 2**64 - 1, 0x13198A2E03707344] * count, "uint64")
    counters = np.array([0, 2**64 - 1, 0x243F6A8885A308D3] * count, "uint64")
    want = np.array([0x6B20015999BA4EFE, 0x1CB996FCBB002BE7, 0xC4923A9C483DF7A0] * count, "uint64")
    same(rf.jit(rf.random.threefry, device=device)(keys, counters), want)
    in_loop = rf.jit(lambda *xs: rf.func.scan(lambda _, x: (None, rf.random.threefry(*x)), None, xs)[1], device=device)
    same(in_loop(keys, counters), want)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", ["lshift", "rshift", "floordiv", "mod"])
@pytest.mark.parametrize("constant", [0, 1, 3, 8, 31, 32, 64, 2**30, -(2**31)])
def test_constant_shifts_and_divisors_in_a_compiled_loop(dtype, name, constant):
    function, x = getattr(operator, name), samples("u" + dtype).view(dtype).reshape(-1, 3)
    got = rf.jit(lambda x: rf.func.scan(lambda _, row: (None, function(row, constant)), None, x)[1])(x)
    with np.errstate(all="ignore"):
        same(got, function(x, constant))
