"""Writes valid inputs for a fuzzer to start from: python seeds.py FUZZER FOLDER"""

import itertools
import random
import sys
import tempfile
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import nn_cases
import numpy as np
import onnx
import op_cases
import pytest
import refluent as rf
import safetensors.numpy
from paddle_files import normal, op, variable, write_model
from programs import declare
from random_programs import random_program

MAX_BYTES = 16384
TESTS = Path(op_cases.__file__).parent


def programs():
    for case, known in itertools.product(op_cases.CASES, [True, False]):
        with rf.Program() as program:
            program.outputs = case(rf, *declare(case.sample(dtype="float32"), known)[0])
        yield program
    for case in nn_cases.CASES:
        with rf.Program() as program:
            program.outputs = case.build(case.feed("float32"))[1]
        yield program
    for seed in range(300):
        program, _ = random_program(seed, "float32", trains=seed % 2)
        program.outputs = [program.var("target")]
        yield program


def program_files(scratch):
    for number, program in enumerate(programs()):
        path = scratch / ("program.pb" if number % 10 else "program.pbtxt")
        program.save(path)
        yield path.read_bytes()


def array_files(_):
    yield from [b"0.5", b"[[1, 2], [3e4, -inf]]", b"[true, false]"]
    for dtype, shape in itertools.product(["?", "u1", "<i4", "<u8", "<f2", "<f4", ">f8"], [(), (2, 3), (0, 2)]):
        array = np.ones(shape, dtype, order="F")
        for save in [np.save, np.savez, np.savez_compressed]:
            save(file := BytesIO(), array)
            yield file.getvalue()
        yield safetensors.numpy.save({"a": array.copy(), "b": np.arange(2)}, metadata={"key": "value"})


def onnx_files(_):
    """ONNX's own test cases. Each comes twice, the second time with its inputs as constants that can be mutated."""
    for path in sorted(Path(onnx.__file__).parent.glob("backend/test/data/node/*/model.onnx")):
        yield path.read_bytes()
        model = onnx.load(path)
        for number, declared in enumerate(model.graph.input):
            if number > 0 and declared.type.HasField("tensor_type"):
                model.graph.initializer.append(onnx.load_tensor(path.parent / f"test_data_set_0/input_{number}.pb"))
                model.graph.initializer[-1].name = declared.name
        yield model.SerializeToString()


def guessed_paddle_op(kind, accepted, chooser):
    slots, attributes = {}, {}
    for name, _, choices in (word.partition("=") for word in accepted.split()):
        if name[0].isupper():
            if name in ("X", "Input") or chooser.random() < 0.5:
                slots[name] = chooser.choice(["x", "x", "w", "b", "i"])
        elif choices:
            attributes[name] = chooser.choice(choices.split("|"))
        elif chooser.random() < 0.7:
            attributes[name] = chooser.choice([[1], [1, 1], [2, 2]] if name.endswith("s") else [1, 2, [1, 1]])
    return op(
        kind, slots, {"Output" if "conv" in kind else "Y" if kind.endswith("_norm") else "Out": "y"}, **attributes
    )


def paddle_files(scratch):
    """For each op, the first of some guesses at its operands and attributes that loads, or else the last."""
    chooser = random.Random(0)
    weights = {"w": normal(2, 2, 2, 2), "b": normal(2), "i": np.array([1, 0])}
    for kind, accepted in rf.supported_ops("paddle").items():
        for _ in range(200):
            ops = [variable("y", [-1]), guessed_paddle_op(kind, accepted, chooser)]
            write_model(scratch, {"x": [-1, 2, 4, 4]}, ["y"], ops, weights=weights)
            (scratch / "model.pdiparams").unlink()
            with suppress(rf.Error):
                rf.load_paddle(scratch, rf.Scope())
                break
        yield (scratch / "model.pdmodel").read_bytes()
    # The tests' models have weights and control flow.
    pytest.main(["--quiet", "--basetemp", str(scratch / "tests"), str(TESTS / "test_paddle_import.py")])
    for path in scratch.glob("tests/**/*.pdmodel"):
        parameters = path.with_suffix(".pdiparams")
        yield path.read_bytes() + (b"<parameters>" + parameters.read_bytes() if parameters.exists() else b"")


def main():
    sources = {"program": program_files, "arrays": array_files, "onnx": onnx_files, "paddle": paddle_files}
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for number, content in enumerate(sources[sys.argv[1]](Path(scratch))):
            if len(content) <= MAX_BYTES:
                (folder / f"seed-{number}").write_bytes(content)


if __name__ == "__main__":
    main()
