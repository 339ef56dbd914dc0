"""Calls of every nn function over its options, written so that torch.nn.functional takes them too."""

import itertools

import numpy as np
import refluent as rf

RNG = np.random.default_rng(3)
ACTIVATIONS = (
    *("relu", "relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus", "softsign"),
    *("hardtanh", "hardsigmoid", "hardswish", "sigmoid", "logsigmoid", "tanh", "glu"),
)
REDUCTIONS = ("mean", "sum", "none")


class Case:
    """Each array among the arguments becomes an input. Those whose keys are `fixed` are not differentiated."""

    def __init__(self, function, *args, fixed=(), **kwargs):
        self.function, self.count = function, len(args)
        self.arguments = {f"arg{i}": value for i, value in enumerate(args)} | kwargs
        self.arrays = {key: value for key, value in self.arguments.items() if isinstance(value, np.ndarray)}
        self.active = [key for key, value in self.arrays.items() if value.dtype.kind == "f" and key not in fixed]

    def __str__(self):
        def show(key, value):
            text = "x".join(map(str, value.shape)) if key in self.arrays else str(value).replace(" ", "")
            return text if key.startswith("arg") else f"{key}={text}"

        return f"{self.function}({','.join(itertools.starmap(show, self.arguments.items()))})"

    def feed(self, dtype="float64"):
        return {key: value.astype(dtype) if value.dtype.kind == "f" else value for key, value in self.arrays.items()}

    def call(self, function, values, **more):
        """The results, as a list, with `values` in place of the arrays."""
        items = list((self.arguments | values).items())
        results = function(*(value for _, value in items[: self.count]), **dict(items[self.count :]), **more)
        return list(results) if isinstance(results, tuple | list) else [results]

    def build(self, feed, unknown=(), **more):
        """Declares the inputs, with no known sizes for the keys in `unknown`, and gives them and the results."""
        inputs = {k: rf.data(k, [None] * v.ndim if k in unknown else v.shape, v.dtype.name) for k, v in feed.items()}
        return inputs, self.call(getattr(rf.nn, self.function), inputs, **more)


def normal(*shape):
    return RNG.standard_normal(shape)


def positive(*shape):
    return RNG.uniform(0.5, 1.5, shape)


def probabilities(*shape):
    return RNG.uniform(0.1, 0.9, shape)


def labels(classes, *shape):
    return RNG.integers(0, classes, shape)


def activations():
    x = np.linspace(-7.1, 7.3, 24).reshape(2, 3, 4)
    for function in ACTIVATIONS:
        yield Case(function, x)
    for function in ("leaky_relu", "elu", "celu"):
        yield Case(function, x, 0.25)  # PyTorch's celu rounds 1 / alpha to float32 in its gradient.
    yield Case("gelu", x, approximate="tanh")
    yield Case("softplus", x, 2.0, 5.0)
    yield Case("hardtanh", x, -2.0, 3.5)
    yield Case("glu", x, dim=0)
    yield Case("prelu", x, normal(3))
    yield Case("prelu", x, normal(1))
    yield Case("prelu", x[0, 0], normal(1))
    for function, axis in itertools.product(("softmax", "log_softmax"), (-1, 0, 1)):
        yield Case(function, normal(2, 3, 4), axis)
    yield Case("softmax", normal(2, 3), dim=1)


def products():
    yield Case("linear", normal(4, 3), normal(5, 3), normal(5))
    yield Case("linear", normal(2, 4, 3), normal(5, 3))
    yield Case("linear", normal(3), normal(5, 3), normal(5))
    yield Case("linear", normal(4, 3), normal(3))
    for axes, image, kernel in ((1, (9,), (3,)), (2, (6, 7), (3, 2))):
        x, conv, transposed = normal(2, 4, *image), f"conv{axes}d", f"conv_transpose{axes}d"
        yield Case(conv, x, normal(3, 4, *kernel))
        yield Case(conv, x[0], normal(3, 4, *kernel), normal(3), padding="valid")
        yield Case(conv, x, normal(6, 2, *kernel), normal(6), 2, 1, 2, 2)
        yield Case(conv, x, normal(4, 1, *kernel), stride=(3, 1)[:axes], padding=(4, 0)[:axes], groups=4)
        yield Case(conv, x, normal(3, 4, *(4, 3)[:axes]), padding="same", dilation=(1, 2)[:axes])
        yield Case(transposed, x, normal(4, 3, *kernel))
        yield Case(transposed, x[0], normal(4, 3, *kernel), normal(3), stride=2)
        yield Case(transposed, x, normal(4, 3, *kernel), normal(6), 2, 1, 1, 2, 2)
        yield Case(transposed, x, normal(4, 1, *kernel), stride=(3, 1)[:axes], output_padding=(2, 0)[:axes], groups=4)
        yield Case(transposed, x, normal(4, 2, *kernel), padding=1, output_padding=2, dilation=3)


def pooling():
    for axes, image in ((1, (10,)), (2, (7, 8))):
        x, greatest, mean = normal(2, 3, *image), f"max_pool{axes}d", f"avg_pool{axes}d"
        yield Case(greatest, x, 2)
        yield Case(greatest, x[0], 3, 2, 1, return_indices=True)
        yield Case(greatest, x, (3, 2)[:axes], stride=(1, 2)[:axes], dilation=2)
        yield Case(mean, x, 2)
        yield Case(mean, x[0], (3, 2)[:axes], stride=1, padding=(1, 0)[:axes], count_include_pad=False)
        for kernel, stride, padding in ((3, 2, 0), (3, 3, 1), (2, 4, 1)):
            yield Case(greatest, x, kernel, stride, padding, ceil_mode=True)
            yield Case(mean, x, kernel, stride, padding, True, True)
            yield Case(mean, x, kernel, stride, padding, True, False)
        for size in (1, 2, (4, 3)[:axes], 11):
            yield Case(f"adaptive_avg_pool{axes}d", x, size)
            yield Case(f"adaptive_max_pool{axes}d", x, size)
        yield Case(f"adaptive_avg_pool{axes}d", x[0], 3)
        yield Case(f"adaptive_max_pool{axes}d", x[0], 3, return_indices=True)
    yield Case("max_pool2d", normal(1, 2, 8, 7), 3, 2, 1, 2, True)
    yield Case("avg_pool2d", normal(1, 2, 5, 6), 3, 2, 1, divisor_override=4)
    yield Case("adaptive_avg_pool2d", normal(1, 2, 5, 6), (None, 4))


def resampling():
    for linear, image in (("linear", (5,)), ("bilinear", (5, 4)), ("trilinear", (2, 3, 4))):
        x, size = normal(2, 2, *image), (8, 3, 5)[: len(image)]
        for mode in ("nearest", "nearest-exact", linear):
            yield Case("interpolate", x, size, mode=mode)
            yield Case("interpolate", x, scale_factor=1.7, mode=mode)
        yield Case("interpolate", x, size, None, linear, True)
    x = normal(1, 2, 6, 5)
    yield Case("interpolate", x, scale_factor=2)
    yield Case("interpolate", x, scale_factor=(0.5, 1.1), mode="bilinear", align_corners=False)
    yield Case("interpolate", x, scale_factor=1.7, mode="bilinear", recompute_scale_factor=True)
    yield Case("interpolate", x, 1, mode="bilinear", align_corners=True)
    yield Case("interpolate", x, (4, 3), mode="area")
    yield Case("pixel_shuffle", normal(2, 8, 2, 3), 2)
    yield Case("pixel_shuffle", normal(9, 1, 2), 3)
    yield Case("pixel_unshuffle", normal(2, 1, 2, 4, 6), 2)


def normalization():
    x, weight, bias = normal(3, 4, 2, 3), normal(4), normal(4)
    running = ("arg1", "arg2")
    yield Case("batch_norm", x, None, None, weight, bias, True)
    yield Case("batch_norm", normal(5, 4), None, None, bias=bias, training=True, eps=0.1)
    yield Case("batch_norm", x, normal(4), positive(4), weight, bias, fixed=running)
    yield Case("instance_norm", x)
    yield Case("instance_norm", normal(2, 4, 5), weight=weight, bias=bias, eps=0.1)
    yield Case("instance_norm", x, normal(4), positive(4), weight, use_input_stats=False, fixed=running)
    yield Case("layer_norm", x, (3,))
    yield Case("layer_norm", x, (2, 3), normal(2, 3), normal(2, 3), 0.1)
    yield Case("layer_norm", normal(4), [4], bias=bias)
    yield Case("group_norm", x, 2, weight, bias)
    yield Case("group_norm", x, 4, eps=0.1)
    yield Case("group_norm", normal(3, 4), 1, weight)
    yield Case("rms_norm", x, (3,))
    yield Case("rms_norm", x, (2, 3), normal(2, 3), 0.1)
    yield Case("normalize", x)
    yield Case("normalize", x, 1.0, -1)
    yield Case("normalize", x, p=3.0, dim=2, eps=1.0)
    yield Case("normalize", x, dim=(2, 3))
    yield Case("cosine_similarity", normal(3, 4), normal(3, 4))
    yield Case("cosine_similarity", normal(2, 1, 4), normal(3, 4), dim=-1)
    yield Case("clip_by_norm", x, 1.5)
    yield Case("clip_by_norm", x, 100.0)
    yield Case("clip_by_norm", x, np.array(2.0))


def lookups():
    ids = np.array([[4, 0, 4], [1, 1, 3]])
    yield Case("embedding", ids, normal(5, 3))
    yield Case("embedding", ids[0].astype("int32"), normal(5, 3))
    yield Case("embedding", np.array(2), normal(5, 3))
    yield Case("embedding", ids, normal(5, 3), 1)
    yield Case("embedding", ids, normal(5, 3), padding_idx=-1)
    yield Case("one_hot", ids, 7)
    yield Case("one_hot", ids)
    # The rest of dropout is random, and is tested by its statistics.
    for function in ("dropout", "dropout1d", "dropout2d"):
        x = normal(2, 3, 4, 2) if function == "dropout2d" else normal(2, 3, 4)
        yield Case(function, x, 0.5, False)
        yield Case(function, x, p=1.0)


def attention():
    function, qkv = "scaled_dot_product_attention", (normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 3))
    visible = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 1, 0]], bool)
    yield Case(function, *qkv)
    yield Case(function, *qkv, visible)
    yield Case(function, *qkv, attn_mask=normal(2, 1, 1, 5), scale=0.7)
    yield Case(function, *qkv, np.where(visible, normal(3, 5), -np.inf), fixed=["arg3"])
    yield Case(function, *qkv, is_causal=True)
    yield Case(function, normal(5, 4), normal(3, 4), normal(3, 2), None, 0.0, True)
    yield Case(function, normal(2, 3, 4), normal(1, 5, 4), normal(1, 5, 2))
    yield Case(function, normal(1, 6, 3, 4), normal(1, 2, 5, 4), normal(1, 2, 5, 3), enable_gqa=True)


def recurrent():
    xs, h0, c0, lengths = normal(4, 3, 2), normal(3, 3), normal(3, 3), np.array([2, 4, 0])
    lstm = normal(12, 2) / 2, normal(12, 3) / 2, normal(12)
    gru = normal(9, 2) / 2, normal(9, 3) / 2, normal(9), normal(9)
    for options in ({}, {"reverse": True}, {"lengths": lengths}, {"lengths": lengths, "reverse": True}):
        yield Case("lstm", xs, h0, c0, *lstm, **options)
        yield Case("gru", xs, h0, *gru, **options)
    yield Case("lstm", xs, None, c0[0], *lstm[:2])
    yield Case("gru", xs, None, *gru[:2])


def losses():
    logits, target, weight = normal(5, 4), np.array([0, 3, 2, 2, 1]), positive(4)
    x, y, p, t = normal(3, 4), normal(3, 4), probabilities(3, 4), probabilities(3, 4)
    for reduction in REDUCTIONS:
        options = {"reduction": reduction, "fixed": ["weight", "pos_weight"]}
        smooth = options | {"weight": weight, "label_smoothing": 0.2}
        yield Case("cross_entropy", logits, target, **options)
        yield Case("cross_entropy", logits, target, ignore_index=2, **smooth)
        yield Case("cross_entropy", normal(2, 4, 3, 2), labels(4, 2, 3, 2), ignore_index=1, **smooth)
        yield Case("cross_entropy", normal(2, 4, 3), probabilities(2, 4, 3), **smooth)
        yield Case("nll_loss", logits, target, weight=weight, ignore_index=3, **options)
        for function in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"):
            yield Case(function, x, y, **options)
        yield Case("binary_cross_entropy", p, t, weight=weight, **options)
        yield Case("binary_cross_entropy_with_logits", 4 * x, t, weight=p, pos_weight=weight, **options)
        yield Case("kl_div", x, t, **options)
    yield Case("cross_entropy", logits, np.array([0, -100, 2, -100, 1]), label_smoothing=0.1)
    yield Case("cross_entropy", logits, probabilities(5, 4))
    yield Case("cross_entropy", logits[0], np.array(2))
    yield Case("cross_entropy", logits[0], probabilities(4))
    yield Case("nll_loss", normal(2, 4, 3), labels(4, 2, 3))
    yield Case("smooth_l1_loss", x, y, beta=0.4)
    yield Case("smooth_l1_loss", x, y, beta=0.0)
    yield Case("huber_loss", x, y, delta=1.7)
    yield Case("binary_cross_entropy", p, t)
    yield Case("binary_cross_entropy_with_logits", x, t)
    yield Case("kl_div", x, y, reduction="batchmean", log_target=True)


def volumes():
    x = normal(2, 2, 4, 3, 5)
    yield Case("conv3d", x, normal(3, 2, 2, 3, 2), normal(3), (1, 1, 2), 1)
    yield Case("conv3d", x[0], normal(4, 1, 3, 2, 2), padding="same", groups=2)
    yield Case("conv_transpose3d", x, normal(2, 3, 2, 1, 2), normal(3), (2, 1, 1), output_padding=(1, 0, 0))
    yield Case("max_pool3d", x, 2, ceil_mode=True)
    yield Case("max_pool3d", x[0], (3, 2, 2), 1, 1, return_indices=True)
    yield Case("avg_pool3d", x, (3, 2, 3), 2, 1, True, False)
    yield Case("adaptive_avg_pool3d", x, (3, None, 2))
    yield Case("adaptive_max_pool3d", x, 2, return_indices=True)
    yield Case("interpolate", x, (3, 2, 2), mode="area")
    yield Case("dropout3d", x, 0.5, False)
    yield Case("dropout3d", x, p=1.0)


def sampling():
    x = normal(2, 2, 6, 5)
    for aligned in (False, True):
        for mode, antialias in (("bicubic", False), ("bicubic", True), ("bilinear", True)):
            yield Case("interpolate", x, (3, 8), None, mode, aligned, antialias=antialias)
            yield Case("interpolate", x, None, (1.4, 0.5), mode, aligned, antialias=antialias)
        for mode, padding in itertools.product(("bilinear", "bicubic"), ("zeros", "border", "reflection")):
            yield Case("grid_sample", x, normal(2, 2, 3, 2), mode, padding, aligned)
    yield Case("grid_sample", normal(1, 2, 3, 2, 4), normal(1, 2, 2, 3, 3), padding_mode="border", align_corners=False)


GROUPS = (activations, products, pooling, resampling, normalization, lookups, attention, recurrent, losses)
CASES = [case for group in (*GROUPS, volumes, sampling) for case in group()]

# These take lists or nothing, and are tested apart.
OVER_LISTS = {"global_norm", "clip_by_global_norm", "is_training"}
