"""bfloat16 and float16 in generated code, which must round as the CPU does."""

import numpy as np
import pytest
import refluent as rf
from device import DEVICE, Inputs, compare

pytestmark = pytest.mark.parametrize("narrow", ["bfloat16", "float16"])


def every_value(narrow: str) -> np.ndarray:
    bits = np.arange(2**16, dtype="uint32")
    return (bits << 16).view("float32") if narrow == "bfloat16" else bits.astype("uint16").view("float16")


@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_rounding_at_and_beside_every_value_and_every_half(narrow: str, wide: str) -> None:
    with np.errstate(invalid="ignore", over="ignore"):
        values = every_value(narrow).astype("float64")
        # The last half lies between the greatest value and the next power of two.
        beyond = np.where(np.isinf(values), np.sign(values) * 2.0 ** (128 if narrow == "bfloat16" else 16), values)
        halves = ((beyond[1:] + beyond[:-1]) / 2).astype(wide)
        x = np.concatenate([values.astype(wide), halves, np.nextafter(halves, np.inf), np.nextafter(halves, -np.inf)])
    with rf.Program() as program:
        # The flip has the narrow elements stored and loaded.
        y = rf.astype(rf.flip(rf.astype(rf.data("x", x.shape, wide), narrow)), "float32")
    got, want = (rf.Executor(device).run(program, {"x": x}, y) for device in (DEVICE, "cpu"))
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_moving_elements_and_computing_with_them(narrow: str) -> None:
    """Whole numbers, so that the order of a sum cannot matter."""
    rng = np.random.default_rng(0)
    with rf.Program() as program:
        declare = Inputs()
        x = rf.astype(declare(rng.integers(-9, 9, (40, 6))), narrow)
        w = rf.astype(declare(rng.integers(-1, 2, (6, 6))), narrow)
        at = declare(rng.integers(-40, 40, 40))
        results = [
            x[at],
            x.at[at].set(x),
            x.at[at[:3]].set(x[:3]),
            x.at[at].add(x),
            rf.pad(x, 1),
            rf.concat([x.T, w], axis=1),
        ]
        results += [x * x / 7 + 0.1, rf.sum(x, axis=0), rf.sort(x), rf.where(x > 0, x, 2)]
        results += rf.scan(lambda carries, row: ([carries[0] @ w % 8 + row[0]], []), [w], [x])[0]
        fetch = [(f"result {i}", rf.astype(y, "float32")) for i, y in enumerate(results)]
    compare(program, declare.feed, fetch, tolerance=0)
