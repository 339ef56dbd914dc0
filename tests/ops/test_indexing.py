"""Random indexing expressions against NumPy: reading, setting and adding."""

import numpy as np
import pytest
import refluent as rf
from programs import DEVICES, declare, evaluate


def random_index(rng, shape):
    """An index that NumPy usually accepts."""

    def maybe(low, high):
        return None if rng.random() < 0.35 else int(rng.integers(low, high))

    items, axis, has_ellipsis = [], 0, False
    array_shape = [(2,), (3, 1), (1, 2), (0,)][rng.choice(4, p=[0.45, 0.25, 0.25, 0.05])]
    while axis < len(shape) and rng.random() < 0.9:
        kind, size = rng.choice(["integer", "slice", "slice", "new", "ellipsis", "array", "mask", "flag"]), shape[axis]
        if kind == "new":
            items.append(None)
        elif kind == "flag" and rng.random() < 0.3:
            items.append(np.asarray(rng.random() < 0.8))
        elif kind == "ellipsis" and not has_ellipsis:
            has_ellipsis = True
            items.append(...)
            axis += rng.integers(len(shape) - axis + 1)
        elif kind == "mask":
            count = min(rng.integers(1, 3), len(shape) - axis)
            items.append(rng.random(shape[axis : axis + count]) < 0.5)
            axis += count
        elif kind in ("integer", "array") and size > 0:
            items.append(rng.integers(-size, size, array_shape) if kind == "array" else int(rng.integers(-size, size)))
            axis += 1
        else:
            items.append(slice(maybe(-6, 7), maybe(-6, 7), maybe(-3, 4) or None))
            axis += 1
    return tuple(items)


def as_inputs(index, feed):
    """The index, with each number and array in it an input of the program."""

    def fed(item):
        if isinstance(item, slice):
            return slice(fed(item.start), fed(item.stop), fed(item.step))
        if item is None or item is ...:
            return item
        variable = rf.data(f"index{len(feed)}", [None] * np.ndim(item), np.asarray(item).dtype)
        feed[variable] = item
        return variable

    return tuple(map(fed, index))


def accepted_index(rng, x):
    while True:
        index = random_index(rng, x.shape)
        try:
            return index, x[index]
        except IndexError:
            continue


@pytest.mark.parametrize("seed", range(300))
@pytest.mark.parametrize("known", [True, False], ids=["known", "unknown"])
def test_a_random_index_agrees_with_numpy(seed, known):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rng.choice(5, rng.integers(1, 5), p=[0.04, 0.16, 0.2, 0.3, 0.3]))
    index, selected = accepted_index(rng, x)
    values = rng.normal(size=selected.shape[rng.integers(selected.ndim + 1) :])
    replaced, added = x.copy(), x.copy()
    replaced[index] = values
    np.add.at(added.reshape(-1), np.arange(x.size).reshape(x.shape)[index], np.broadcast_to(values, selected.shape))

    with rf.Program() as program:
        (array, new), feed = declare([x, values], known)
        key = index if known else as_inputs(index, feed)
        fetch = [array[key], array.at[key].set(new), array.at[key].add(new)]
    if known:
        assert [result.shape for result in fetch] == [selected.shape, x.shape, x.shape]
    for device in DEVICES:
        for got, want in zip(rf.Executor(device).run(program, feed, fetch), [selected, replaced, added], strict=True):
            np.testing.assert_allclose(got, want, atol=1e-12, strict=True, err_msg=f"{device}: {x.shape}[{index}]")


def test_only_the_last_value_for_a_repeated_index_gets_the_gradient():
    def build(x, values):
        y = x.at[[2, 0, 2]].set(values)
        return y, *rf.gradients(y * [10.0, 20.0, 30.0], [x, values])

    got = evaluate(build, [1.0, 2.0, 3.0], [4.0, 5.0, 6.0])
    assert [result.tolist() for result in got] == [[5, 2, 6], [0, 20, 0], [0, 10, 30]]


@pytest.mark.parametrize("method", ["set", "add"])
@pytest.mark.parametrize("index", [np.s_[[1, 1, 0]], np.s_[::-1, [0, 2, 2]], np.s_[np.array([True, False])]], ids=str)
def test_an_update_has_the_right_derivatives_to_third_order(method, index):
    rng = np.random.default_rng(0)
    with rf.Program() as program:
        (x, values), feed = declare([rng.normal(size=(2, 3)), rng.normal(size=3)], known=False)
        target = rf.sum(rf.sin(getattr(x.at[index], method)(values) * rng.uniform(size=(2, 3))))
    rf.check_gradients(program, target, [x, values], feed, order=3)


def test_bounds_and_steps_beyond_any_size():
    x, huge = np.arange(5), 2**63 - 1
    for index in [np.s_[-huge:huge], np.s_[::huge], np.s_[::-huge], np.s_[huge:-huge:-2], np.s_[[]]]:
        for known in (True, False):
            assert evaluate(lambda x, index=index: x[index], x, known=known).tolist() == x[index].tolist()
