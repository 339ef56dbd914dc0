"""Each change that format version 2 made, on a file of version 1: whole, and damaged."""

import re

import numpy as np
import pytest
import refluent as rf

VERSION_1 = """
format: "refluent" version: 1 initializes: true
sources { function: "batch_norm" } sources { function: "assign" }
blocks {
  ops { kind: "parameter" attributes { name: "name" text: "w" } attributes { name: "dtype" text: "float32" }
        attributes { name: "shape" integers { values: [3] } } outputs { id: 0 dtype: "float32" shape: [3] names: "w" } }
  ops { kind: "argsort" inputs: [0] attributes { name: "axis" integer: 0 } attributes { name: "descending" integer: 1 }
        outputs { id: 1 dtype: "int64" shape: [3] names: "order" } }
  ops { kind: "assign" inputs: [0, 0] attributes { name: "name" text: "w" } source: 0
        outputs { id: 2 dtype: "float32" shape: [3] } }
  ops { kind: "assign" inputs: [0, 2] attributes { name: "name" text: "w" } source: 1
        outputs { id: 3 dtype: "float32" shape: [3] } }
  ops { kind: "scan" inputs: [0] attributes { name: "carries" integer: 1 } attributes { name: "recompute" integer: 2 }
        attributes { name: "sizes" integers { values: [2] } } blocks: [1]
        outputs { id: 4 dtype: "float32" shape: [3] names: "quadrupled" } }
}
blocks {
  arguments { id: 5 dtype: "int64" } arguments { id: 6 dtype: "float32" shape: [3] }
  ops { kind: "add" inputs: [6, 6] outputs { id: 7 dtype: "float32" shape: [3] } }
  results: [7]
}
parameters { initial: 0 latest: 3 array { dtype: "float32" shape: [3] floats: [2, 3, 1] } }
end: "end of program"
"""


@pytest.fixture
def load(tmp_path):
    def edited(old="", new=""):
        assert old in VERSION_1
        (tmp_path / "old.pbtxt").write_text(VERSION_1.replace(old, new))
        return rf.Program.load(tmp_path / "old.pbtxt")

    return edited


def saved_ops(program, kind, folder):
    program.save(folder / "new.pbtxt")
    return re.findall(rf'kind: "{kind}".*', (folder / "new.pbtxt").read_text())


def test_argsort_becomes_the_second_result_of_a_sort(load, tmp_path):
    program = load()
    assert rf.Executor().run(program, {}, "order").tolist() == [1, 0, 2]
    [sort] = saved_ops(program, "sort", tmp_path)
    assert re.findall(r"id: (\d+)", sort) == ["8", "1"]


def test_only_a_norm_layers_assignment_becomes_a_statistic(load, tmp_path):
    assert ["statistic" in op for op in saved_ops(load(), "assign", tmp_path)] == [True, False]
    assert "statistic" in saved_ops(load("batch_norm", "instance_norm"), "assign", tmp_path)[0]
    assert "statistic" not in saved_ops(load("source: 0", ""), "assign", tmp_path)[0]


@pytest.mark.parametrize(("flag", "name"), [(2, "chunks"), (1, "recompute")])
def test_a_recompute_of_2_becomes_chunks(load, flag, name, tmp_path):
    program = load("integer: 2", f"integer: {flag}")
    assert rf.Executor().run(program, {}, "quadrupled").tolist() == [8, 12, 4]
    assert re.findall(r'"(chunks|recompute)" integer: (\d)', saved_ops(program, "scan", tmp_path)[0]) == [(name, "1")]


def test_the_default_type_is_float32_and_no_value_is_weak(load):
    with load() as program:
        assert program.default_dtype == np.float32
        with pytest.warns(UserWarning, match="float64"):
            program.var("w").at[0].set(rf.data("wide", [], "float64"))


@pytest.mark.parametrize(("old", "new", "complaint"), [
    ("version: 1", "version: 2", "argsort"),
    ('"argsort" inputs: [0]', '"argsort"', "argsort"),
    ('"argsort" inputs: [0]', '"argsort" inputs: [99]', "argsort"),
    ('"argsort" inputs: [0]', '"argsort" inputs: [1]', "before it is defined"),
    ('outputs { id: 1 dtype: "int64" shape: [3] names: "order" }', "", "argsort"),
    ('id: 1 dtype: "int64"', 'id: 1 dtype: "float32"', "declared as"),
    ("id: 7", "id: 2147483647", "argsort"),
    ("id: 7", "id: 2147483646", "ids must be"),
    ("source: 0", "source: 9", "source 9"),
    ("source: 0", "source: -1", "source -1"),
    ("source: 0", 'attributes { name: "statistic" integer: 0 } source: 0', "given twice"),
    ("integer: 2", 'text: "2"', "must be an integer"),
    ("version: 1", 'version: 1 default_dtype: "int32"', "must be a float"),
    ('names: "order"', "weak: true", "only a float"),
])  # fmt: skip
def test_a_damaged_file_is_refused_by_name(load, old, new, complaint):
    with pytest.raises(rf.Error, match=rf"(?s)old.pbtxt.*{complaint}"):
        load(old, new)
