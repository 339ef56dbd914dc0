"""Pictures of programs."""

import html
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import refluent as rf

needs_graphviz = pytest.mark.skipif(shutil.which("dot") is None, reason="Graphviz's dot is not on the path")
RED, PURPLE = "#cf222e", "#8250df"


class Picture:
    """The nodes, arrows and boxes of DOT text, by their titles."""

    def __init__(self, program, **options):
        self.text = program.to_dot(**options)
        nodes = re.findall(r"^(n\d+) \[label=<([^<>]*?) ?[<>](.*)", self.text, re.MULTILINE)
        titles = {node: html.unescape(title) for node, title, _ in nodes}
        self.nodes = [(titles[node], look) for node, _, look in nodes]
        self.boxes = [title.split()[:-1] or title for title in re.findall(r"\{\nlabel=<(.*?) >", self.text)]
        self.arrows = {
            (titles[b], titles[a]) if "dir=back" in look else (titles[a], titles[b]): look
            for a, b, look in re.findall(r"(n\d+) -> (n\d+) (.*)", self.text)
        }

    def titles(self, look=""):
        return sorted(title for title, text in self.nodes if look in text)


def recurrent_program():
    with rf.Program() as program:
        x, w = rf.data("x", [None, 4]), rf.parameter("w", [4])
        _, [states] = rf.scan(lambda h, s: ([new := rf.nn.softmax(h[0] * w + s[0])], [new]), [rf.zeros(4)], [x])
        rf.optim.Adam().minimize(rf.sum(states, name="loss"))
    return program


def test_a_node_is_a_call_and_a_box_is_a_block(tmp_path):
    program = recurrent_program()
    picture = Picture(program)
    gradients = ["w@GRAD", "∇ multiply", "∇ softmax", "∇ sum"]
    forward = ["x", "w", "zeros", "carry", "slice", "multiply", "add", "softmax", "stacked", "loss = sum", "update w"]
    assert picture.titles() == sorted(forward + gradients)
    assert picture.titles(PURPLE) == gradients
    assert sorted(picture.boxes) == [["scan"], ["∇", "scan"]]
    path = ["w", "multiply", "add", "softmax", "stacked", "loss = sum", *reversed(gradients[1:])]
    assert set(zip(path, path[1:] + ["w@GRAD"])) < set(picture.arrows)
    assert "dashed" in picture.arrows["softmax", "carry"] and "dashed" in picture.arrows["∇ multiply", "∇ softmax"]
    assert RED not in picture.text
    program.save(tmp_path / "model.pb")
    assert rf.Program.load(tmp_path / "model.pb").to_dot() == picture.text


def test_an_optimizers_arithmetic_is_hidden_but_the_users_is_not():
    with rf.Program() as program:
        w, best = rf.parameter("w", [3]), rf.parameter("best", [3], trainable=False)
        rf.optim.Adam(clip_norm=1.0).apply_gradients(rf.append_backward(rf.sum(w)))
        rf.assign(best, rf.maximum(best, w))
        rf.assign(rf.parameter("count", [2], trainable=False), 0)
    picture = Picture(program)
    assert picture.titles(PURPLE) == ["w@GRAD", "∇ sum"]
    assert {"update w", "maximum", "update best", "update count"} < set(picture.titles())
    assert "apply_gradients" not in picture.text


def test_a_sort_shows_the_result_that_the_user_has():
    with rf.Program() as program:
        rf.argsort(rf.data("x", [3]), name="order")
    assert Picture(program).titles("i64[3]") == ["order = argsort"]


def test_a_composite_with_a_loop_in_it_is_one_node():
    with rf.Program() as program:
        weights = rf.parameter("a", [8, 3]), rf.parameter("b", [8, 2]), rf.parameter("c", [8])
        state = rf.zeros((1, 2))
        rf.append_backward(rf.nn.lstm(rf.data("x", [None, 1, 3]), state, state, *weights)[0])
    picture = Picture(program)
    assert picture.boxes == [] and [title for title in picture.titles() if "lstm" in title] == ["lstm", "∇ lstm"]


def test_a_cut_path_is_red_up_to_the_op_that_cuts_it():
    with rf.Program() as program:
        x, cut, good = rf.data("x", [2]), rf.parameter("cut", [2]), rf.parameter("good", [2])
        smooth = rf.exp(x * cut)
        [y] = rf.cond(rf.sum(x) > 0, lambda: [rf.floor(smooth)], lambda: [-x])
        loss = rf.mean(y + good)
    for picture in Picture(program), Picture(program, of=loss):
        assert picture.titles(RED) == ["cut", "exp", "floor", "multiply"]
        red = {ends for ends, look in picture.arrows.items() if RED in look}
        assert red == {("cut", "multiply"), ("multiply", "exp"), ("exp", "floor")}
        assert {"true", "false"} < set(map(str, picture.boxes))
    assert RED not in program.to_dot(of=smooth)


@needs_graphviz
@pytest.mark.parametrize("name", ['"];x[label="', "<b>&amp;</b>", "a\\N\\G\\\\b\\", "$(x) `y`", "é ∇", "]]>&#10;"])
def test_names_stay_text(tmp_path, name):
    with rf.Program() as program:
        rf.tanh(rf.data(name, [2]), name="line\nbreak")
        rf.data("long" * 10_000, [])
    program.draw(tmp_path / "$(a) b.svg")
    texts = [node.text.strip() for node in ElementTree.parse(tmp_path / "$(a) b.svg").iterfind(".//{*}text")]
    assert {name, "line\\nbreak = tanh", "long" * 15 + "…"} < set(texts)


@needs_graphviz
def test_a_notebook_shows_what_the_command_line_draws(tmp_path):
    program = recurrent_program()
    program.save(tmp_path / "model.pb")
    for name in ("g.svg", "g.dot", "g.png"):
        subprocess.run(["refluent", "show", tmp_path / "model.pb", "--out", tmp_path / name], check=True)
    assert (tmp_path / "g.svg").read_text() == program._repr_svg_()
    assert (tmp_path / "g.dot").read_text() == program.to_dot()
    assert (tmp_path / "g.png").read_bytes().startswith(b"\x89PNG")


def test_without_graphviz_only_dot_files_can_be_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    program = recurrent_program()
    with pytest.raises(rf.Error, match="Install the package graphviz"):
        program.draw(tmp_path / "g.svg")
    assert program._repr_svg_() is None
    program.draw(tmp_path / "g.dot")
    assert os.listdir(tmp_path) == ["g.dot"]


def test_a_failing_graphviz_leaves_the_old_picture(tmp_path, monkeypatch):
    (tmp_path / "dot").write_text("#!/bin/sh\necho partial; echo no layout >&2; exit 3\n")
    (tmp_path / "dot").chmod(0o755)
    (tmp_path / "g.svg").write_text("old")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(rf.Error, match="status 3: no layout"):
        recurrent_program().draw(tmp_path / "g.svg")
    assert (tmp_path / "g.svg").read_text() == "old"


def test_a_picture_needs_a_known_ending(tmp_path):
    with pytest.raises(rf.Error, match=r"must end in \.svg"):
        recurrent_program().draw(tmp_path / "g.pb")
