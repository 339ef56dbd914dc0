"""Writes Paddle's programs and tensors, so that the tests need no Paddle."""

import struct

import numpy as np

ELEMENTS = {"bool": 0, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "uint8": 20}


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, list):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, float):
        return varint(number * 8 + 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return varint(number * 8) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number * 8 + 2) + varint(len(value)) + value


def description(dtype, shape):
    return field(1, ELEMENTS[dtype]) + field(2, list(shape))


def variable(name, shape=None, dtype="float32", persistable=False):
    """A tensor, or with no shape an array of tensors."""
    kind = field(1, 13) if shape is None else field(1, 7) + field(3, field(1, description(dtype, shape)))
    return field(3, field(1, name) + field(2, kind) + field(3, persistable))


def op(kind, inputs, outputs, /, **attributes):
    def slots(number, named):
        return field(number, [field(1, slot) + field(2, names.split()) for slot, names in named.items()])

    def attribute(name, value):
        first = value[0] if isinstance(value, list) else value
        number = {int: 3, bool: 3, float: 4, str: 5}[type(first)] + 3 * isinstance(value, list)
        return field(1, name) + field(12 if name == "sub_block" else number, value)

    outputs = {"Out": outputs} if isinstance(outputs, str) else outputs
    listed = [attribute(*item) for item in attributes.items()]
    return field(4, slots(1, inputs) + slots(2, outputs) + field(3, kind) + field(4, listed))


def tensor(array):
    header = description(array.dtype.name, array.shape)
    return struct.pack("<IQIi", 0, 0, 0, len(header)) + header + array.tobytes()


def write_model(folder, inputs, outputs, root, *blocks, weights=None, combined=True):
    """`inputs` gives each input's shape, and each block is a list of variables and ops."""
    weights = weights or {}
    head = [variable(name, w.shape, w.dtype.name, True) for name, w in weights.items()]
    for column, (name, shape) in enumerate(inputs.items()):
        head += [variable(name, shape), op("feed", {"X": "feed"}, name, col=column)]
    tail = [op("fetch", {"X": name}, "fetch", col=column) for column, name in enumerate(outputs)]
    program = field(1, [b"".join(block) for block in [head + root + tail, *blocks]])
    (folder / ("model.pdmodel" if combined else "__model__")).write_bytes(program)
    if combined:
        (folder / "model.pdiparams").write_bytes(b"".join(tensor(weights[name]) for name in sorted(weights)))
    else:
        for name, value in weights.items():
            (folder / name).write_bytes(tensor(value))
    return folder


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")
