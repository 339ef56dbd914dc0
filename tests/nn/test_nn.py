"""What the layers do that has no twin in PyTorch: names, run-time checks, test clones and refusals."""

import numpy as np
import pytest
import refluent as rf
from nn_cases import CASES, Case, labels, normal, positive


def run(program, fetch, scope=None, **feed):
    return rf.Executor().run(program, feed=feed, fetch=fetch, scope=rf.Scope() if scope is None else scope)


@pytest.mark.parametrize("case", {case.function: case for case in CASES}.values(), ids=str)
def test_a_layer_names_a_new_value_and_survives_a_file(case, tmp_path):
    feed = case.feed()
    with rf.Program() as program:
        inputs, results = case.build(feed, unknown=["arg0"], name="result")
    names = [result.name for result in results]
    assert names in (["result"], [f"result.{i}" for i in range(len(names))])
    assert all(program.var(key).name == key for key in inputs)
    program.save(tmp_path / "layer.pb")
    np.testing.assert_equal(run(rf.Program.load(tmp_path / "layer.pb"), names, **feed), run(program, results, **feed))


def test_is_training_is_false_only_in_a_test_clone():
    with rf.Program() as program:
        flag = rf.nn.is_training()
    assert [bool(run(each, flag)) for each in (program, program.clone(for_test=True))] == [True, False]


@pytest.mark.parametrize(("function", "shared"), [("dropout", ()), ("dropout1d", (2,)), ("dropout2d", (1, 2))])
def test_dropout_keeps_the_mean_and_a_test_clone_has_none(function, shared):
    with rf.Program() as program:
        x = rf.data("x", [None, None, 2])
        y = getattr(rf.nn, function)(x, 0.25)
        fetch = [y, *rf.gradients(y, [x])]
    scope, ones = rf.Scope(), np.ones((20000, 2, 2), "float32")
    (first, gradient), (second, _) = (run(program, fetch, scope, x=ones) for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3], rtol=1e-6)
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert tuple(axis for axis in range(3) if not np.ptp(first, axis).any()) == shared
    np.testing.assert_array_equal(gradient, first)
    assert (first != second).any()
    np.testing.assert_array_equal(run(program.clone(for_test=True), fetch, scope, x=ones), [ones, ones])


def test_attention_drops_weights_except_in_a_test_clone():
    with rf.Program() as program:
        weights = rf.nn.scaled_dot_product_attention(rf.zeros((100, 1)), rf.zeros((4, 1)), rf.eye(4), dropout_p=0.5)
    assert np.unique(run(program, [weights])).tolist() == [0, 0.5]
    assert np.unique(run(program.clone(for_test=True), [weights])).tolist() == [0.25]


def test_a_mask_and_is_causal_both_apply():
    with rf.Program() as program:
        mask = rf.asarray(np.array([False, True, True]))
        weights = rf.nn.scaled_dot_product_attention(rf.zeros((3, 1)), rf.zeros((3, 1)), rf.eye(3), mask, 0.0, True)
    assert run(program, [weights])[0].tolist() == [[0, 0, 0], [0, 1, 0], [0, 0.5, 0.5]]


def test_running_statistics_are_never_trained_and_an_empty_batch_leaves_them():
    with rf.Program() as program:
        mean, variance, gain = (rf.parameter(name, [1], init=2.0) for name in ("mean", "variance", "gain"))
        y = rf.nn.batch_norm(rf.data("x", [None, 1]), mean, variance, gain, training=True)
        assert [parameter.name for parameter, _ in rf.optim.AdamW().minimize(rf.sum(y))] == ["gain"]
    scope = rf.Scope()
    got = run(program, [mean, variance, "gain@GRAD"], scope, x=np.zeros((0, 1), "float32"))
    np.testing.assert_array_equal(got, [[2], [2], [0]])
    one_row = np.full((1, 1), 2, "float32")
    with pytest.raises(rf.Error, match="one value"):
        run(program, [], scope, x=one_row)
    assert run(program.clone(for_test=True), [y], scope, x=one_row)[0] == 0


@pytest.mark.parametrize(("function", "gates", "states"), [("lstm", 4, [None, None]), ("gru", 3, [None])])
def test_whatever_pads_a_row_stays_out_of_values_and_gradients(function, gates, states):
    with rf.Program() as program:
        xs = rf.data("xs", [None, None, 2])
        weights = [rf.parameter("w_ih", [3 * gates, 2]), rf.parameter("w_hh", [3 * gates, 3])]
        results = getattr(rf.nn, function)(xs, *states, *weights, lengths=rf.asarray(np.array([1, 3])))
        fetch = [*results, *rf.gradients(list(results), [xs, *weights])]
    clean = normal(3, 2, 2).astype("float32")
    padded = clean.copy()
    padded[1:, 0] = np.nan
    for got, want in zip(run(program, fetch, xs=padded), run(program, fetch, xs=clean), strict=True):
        assert np.isfinite(got).all()
        np.testing.assert_array_equal(got, want)


def test_sizes_that_a_run_computes():
    with rf.Program() as program:
        x, like = rf.data("x", [1, 1, None, None]), rf.data("like", [None, None])
        size = (rf.shape(like)[0], rf.shape(like)[1])
        fetch = [rf.nn.interpolate(x, size), rf.nn.adaptive_avg_pool2d(x, size)]
    got = run(program, fetch, x=np.array([[[[1, 2], [3, 4]]]], "float32"), like=np.zeros((1, 4), "float32"))
    assert [value.ravel().tolist() for value in got] == [[1, 1, 2, 2], [2, 2, 3, 3]]


def test_a_loss_warns_of_shapes_that_only_broadcast():
    with rf.Program(), pytest.warns(Warning, match=r"mse_loss at test_nn.py.*\[4,1\].*\[4\]"):
        rf.nn.mse_loss(rf.data("x", [4, 1]), rf.data("y", [4]))


IMAGES, FILTER = normal(2, 4, 5, 5), normal(4, 4, 3, 3)
SEQUENCE = normal(3, 2, 2), None, normal(3, 2), normal(3, 1)
REFUSED_WHEN_BUILT = [
    (Case("gelu", labels(3, 2)), "int64.*float"),
    (Case("gelu", normal(2), approximate="fast"), "tanh.*fast"),
    (Case("glu", normal(3)), "3"),
    (Case("softmax", normal(2, 3), 2), "axis 2"),
    (Case("softmax", normal(2, 3), 0, dim=1), "axis.*dim"),
    (Case("prelu", IMAGES, normal(5)), r"\[5\].*\[4\]"),
    (Case("linear", normal(2, 3), normal(3, 4)), r"\[3, 4\].*\[2,3\]"),
    (Case("linear", normal(2, 3), normal(4, 3).astype("float32")), "float32.*float64"),
    (Case("conv2d", normal(5, 5), FILTER), "batch, channels, height, width"),
    (Case("conv2d", IMAGES, FILTER, normal(1)), r"bias.*\[1\].*\[4\]"),
    (Case("conv2d", IMAGES, FILTER, groups=2), "4 channels"),
    (Case("conv2d", IMAGES, FILTER, stride=0), "stride is 0"),
    (Case("conv2d", IMAGES, FILTER, stride=(1, 1, 1)), "3 values"),
    (Case("conv2d", IMAGES, FILTER, stride=2, padding="same"), "stride of 1"),
    (Case("conv2d", IMAGES, FILTER, padding="full"), "full.*same"),
    (Case("conv2d", IMAGES, FILTER, dilation=3), "spans 7"),
    (Case("conv_transpose2d", IMAGES, FILTER, output_padding=1), "output_padding is 1"),
    (Case("conv_transpose2d", IMAGES, FILTER, padding=4), "leaves nothing"),
    (Case("max_pool2d", IMAGES, 2, padding=2), "half"),
    (Case("adaptive_avg_pool2d", IMAGES, 0), "at least 1"),
    (Case("interpolate", IMAGES), "size or scale_factor"),
    (Case("interpolate", IMAGES, scale_factor=0.1), "at least 1"),
    (Case("interpolate", IMAGES, scale_factor=float("nan")), "positive"),
    (Case("interpolate", IMAGES, 3, mode="lanczos"), "bicubic.*lanczos"),
    (Case("interpolate", IMAGES, 3, antialias=True), "antialias"),
    (Case("conv3d", normal(5, 5), FILTER), "depth, height, width"),
    (Case("grid_sample", IMAGES, normal(2, 3, 3, 3)), "one coordinate for each"),
    (Case("interpolate", IMAGES, 3, align_corners=True), "align_corners"),
    (Case("pixel_shuffle", IMAGES, 3), "multiple of 9"),
    (Case("batch_norm", IMAGES, None, None), "running_mean.*training"),
    (Case("batch_norm", IMAGES, normal(4), positive(4), training=True), "parameters"),
    (Case("batch_norm", normal(1, 4), None, None, training=True), "one value"),
    (Case("layer_norm", IMAGES, (4,)), "normalized_shape"),
    (Case("group_norm", IMAGES, 3), "3 groups"),
    (Case("embedding", normal(2), normal(5, 3)), "int64, not float64"),
    (Case("embedding", labels(5, 2), normal(5, 3), padding_idx=5), "5 rows"),
    (Case("dropout", IMAGES, 1.5), "1.5"),
    (Case("scaled_dot_product_attention", IMAGES, IMAGES, IMAGES, labels(2, 5, 5)), "integers"),
    (Case("scaled_dot_product_attention", IMAGES, IMAGES, IMAGES, normal(3, 1, 1, 5, 5)), "broadcast"),
    (Case("gru", *SEQUENCE[:3], normal(4, 1)), r"w_hh.*\[3, 1\]"),
    (Case("gru", *SEQUENCE, lengths=labels(3, 3)), r"lengths.*\[2\]"),
    (Case("cross_entropy", normal(2, 3), normal(2)), "Labels must be integers"),
    (Case("cross_entropy", normal(2, 5, 3), labels(3, 2, 5)), "classes, on axis 1"),
    (Case("mse_loss", normal(2), normal(2), reduction="batchmean"), "kl_div"),
    (Case("mse_loss", normal(2), normal(2), reduction="average"), "mean.*average"),
    (Case("binary_cross_entropy_with_logits", normal(2, 1), normal(2)), r"\[2\].*\[2, 1\]"),
    (Case("clip_by_norm", IMAGES, -1.0), "positive"),
]


@pytest.mark.parametrize(("case", "reason"), REFUSED_WHEN_BUILT, ids=str)
def test_a_wrong_call_is_refused_with_its_line_and_its_reason(case, reason):
    with rf.Program(), pytest.raises(rf.Error, match=rf"(?s){case.function} at nn_cases.py:\d+.*{reason}"):
        case.build(case.arrays)


REFUSED_WHEN_RUN = [
    (Case("embedding", np.array([0, -1]), normal(5, 3)), "negative"),
    (Case("embedding", np.array([0, 57]), normal(5, 3)), "57"),
    (Case("one_hot", np.array([3]), 3), "num_classes"),
    (Case("cross_entropy", normal(1, 3), np.array([-1])), "negative"),
    (Case("cross_entropy", normal(1, 3), np.array([57])), "57"),
    (Case("cross_entropy", normal(2, 3), np.array([1])), "cross_entropy"),
    (Case("binary_cross_entropy", np.array([1.5]), np.ones(1)), "with_logits"),
    (Case("binary_cross_entropy_with_logits", normal(1), normal(3)), "axis 0"),
    (Case("gru", *SEQUENCE, lengths=np.array([1, 4])), "length"),
    (Case("gru", *SEQUENCE, lengths=np.array([1])), "one length for each row"),
    (Case("layer_norm", normal(2, 1), (3,), normal(3)), "axis 1"),
    (Case("rms_norm", normal(2, 3), (3,), normal(1)), "axis 1"),
    (Case("batch_norm", normal(2, 1), normal(3), positive(3)), "axis 1"),
    (Case("adaptive_max_pool1d", normal(1, 1, 0), 2), "empty"),
    (Case("max_pool2d", IMAGES, 6), "spans 6"),
    (Case("group_norm", IMAGES, 3), "group_norm"),
]


@pytest.mark.parametrize(("case", "reason"), REFUSED_WHEN_RUN, ids=str)
def test_wrong_data_fails_the_run(case, reason):
    with rf.Program() as program:
        _, results = case.build(case.arrays, unknown=case.arrays)
    with pytest.raises(rf.Error, match=reason):
        run(program, results, **case.arrays)


@pytest.mark.parametrize("for_test", [False, True])
def test_layers_with_state_and_randomness_train_alike_on_both_devices_within_loops_and_branches(for_test):
    with rf.Program() as program:
        mean, variance, gain = (rf.parameter(name, [2], "float64", init=1.0) for name in ("mean", "variance", "gain"))
        filters = rf.parameter("filters", [2, 1, 3], "float64")

        def train(x):
            y = rf.nn.batch_norm(rf.nn.conv1d(x, filters), mean, variance, gain, training=True)
            (slope,) = rf.gradients(rf.tanh(rf.nn.max_pool1d(rf.nn.dropout(y, 0.3), 2)), [x])
            penalty = rf.mean(slope**2)
            rf.optim.AdamW(lr=0.1, clip_norm=0.1).minimize(penalty)
            return penalty

        def step(_, slices):
            x, flag = slices
            return [], [rf.cond(flag, lambda: train(x), lambda: rf.sum(gain))]

        _, fetch = rf.scan(
            step, [], [rf.data("xs", [None, None, 1, None], "float64"), rf.data("flags", [None], "bool")]
        )
    feed = {"xs": normal(3, 4, 1, 8), "flags": np.array([True, False, True])}
    results = []
    for device in ("reference", "cpu"):
        executor, scope = rf.Executor(device), rf.Scope()
        executor.run(program, feed=feed, fetch=[], scope=scope)
        values = executor.run(program.clone(for_test=for_test), feed=feed, fetch=[*fetch, mean, filters], scope=scope)
        assert scope["filters@AdamW.step"] == (2 if for_test else 4)
        results.append(np.concatenate([value.ravel() for value in values]))
    np.testing.assert_allclose(*results, rtol=1e-9, equal_nan=False)
