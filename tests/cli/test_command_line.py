"""The `refluent` binary, as a user at a shell meets it."""

import re
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
import refluent as rf

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def in_a_folder_with_a_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rf.Program() as program:
        x, lr = rf.data("x", [-1], "float64"), rf.data("lr", [], "float64")
        w = rf.parameter("w", [], "float64", init=2.0)
        rf.optim.SGD(lr=lr).minimize(rf.sum((w * x) ** 2 / 2, name="loss"))
    program.save("train.pb")


def refluent(*arguments, status=0):
    done = subprocess.run(["refluent", *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def train(*arguments, status=0):
    return refluent("run", "train.pb", "--feed", "x=[1]", "--feed", "lr=0.5", *arguments, status=status)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_fetches_print_in_order(device):
    feeds = ["--feed", "x=[1, 2]", "--feed", "lr=0"]
    done = refluent("run", *feeds, "train.pb", "--fetch", "x@GRAD", "--fetch", "loss", "--device", device)
    assert (done.stdout, done.stderr) == ("x@GRAD = [4, 8]\nloss = 10\n", "")


def test_training_resumes_from_its_state():
    assert train("--steps", "2", "--save-state", "state", "--fetch", "w").stdout == "w = 0.5\n"
    train("--state", "state", "--save-state", "state", "--threads", "1")
    scope = rf.Scope()
    scope.load("state")
    assert scope["w"] == 0.25


def test_a_count_with_a_leading_zero_is_decimal():
    assert train("--steps", "010", "--fetch", "w").stdout == f"w = {2 / 2**10}\n"


def test_the_state_of_another_program_gets_a_warning():
    scope = rf.Scope()
    scope["weight"] = np.array(1.0)
    scope.save("other")
    assert "'other' lacks 'w'" in train("--state", "other", "--fetch", "w").stderr


def test_an_archive_feeds_by_name_and_a_named_feed_overrides_it():
    np.savez("lr=9.npz", x=[3.0], lr=9.0, notes=["not numbers"])
    assert refluent("run", "train.pb", "--feed", "./lr=9.npz", "--feed", "lr=0", "--fetch", "w").stdout == "w = 2\n"
    assert refluent("run", "train.pb", "--feed", "x=lr=9.npz", "--feed", "lr=0", "--fetch", "x").stdout == "x = [3]\n"
    np.savez("one.npz", [5.0])
    assert refluent("run", "train.pb", "--feed", "x=one.npz", "--feed", "lr=0", "--fetch", "x").stdout == "x = [5]\n"


def test_results_go_to_the_format_that_the_name_asks_for():
    assert train("--fetch", "loss", "--out", "out.npy").stdout == ""
    assert np.load("out.npy") == 2
    train("--fetch", "loss", "--fetch", "w@GRAD", "--out", "out.safetensors")
    scope = rf.Scope()
    scope.load("out.safetensors")
    assert (scope["loss"], scope["w@GRAD"]) == (2, 2)


def test_names_stay_text():
    name = '/../a=b "中"\n'
    with rf.Program() as program:
        rf.data(name, [], "int64")
    program.save("names.pbtxt")
    refluent("run", "names.pbtxt", "--feed", f"{name}=7", "--fetch", name, "--out", "out.npz")
    assert dict(np.load("out.npz")) == {name: 7}


def test_absent_and_ragged_values_say_so():
    with rf.Program() as program:
        x = rf.data("x", [3], "int64")
        rf.cond(x[0] < 0, lambda: rf.negative(x, name="skipped"), lambda: x)
        rf.scan(lambda _, slices: ([], [rf.sum(rf.identity(x[: slices[0]], name="prefix"))]), [], [x])
    program.save("blocks.pb")
    command = ["run", "blocks.pb", "--feed", "x=[1,2,1]", "--fetch", "skipped", "--fetch", "prefix"]
    lines = [line.partition("  #")[0] for line in refluent(*command).stdout.splitlines()]
    assert lines == ["skipped = absent", "prefix = ragged", "prefix/0 = [1]", "prefix/1 = [1, 2]", "prefix/2 = [1]"]
    assert "'skipped'" in refluent(*command, "--out", "out.npz").stderr
    assert {k: v.tolist() for k, v in np.load("out.npz").items()} == {
        "prefix/0": [1],
        "prefix/1": [1, 2],
        "prefix/2": [1],
    }


def test_check_numerics_names_the_op():
    with rf.Program() as program:
        rf.identity(rf.sqrt(rf.data("x", [])) + 1, name="y")
    program.save("root.pb")
    command = ["run", "root.pb", "--feed", "x=-1", "--fetch", "y"]
    assert "nan" in refluent(*command).stdout
    assert "sqrt" in refluent(*command, "--check-numerics", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "--fetch NAME or --save-state"),
        (["--fetch", "los"], "'loss'"),
        (["--fetch", "w", "--feed", "x=[2]"], "fed twice"),
        (["--fetch", "w", "--feed", "xx=1"], "Did you mean 'x'"),
        (["--fetch", "w", "--feed", "missing.npz"], "no such file"),
        (["--fetch", "w", "--state", "missing"], "'missing': No such file"),
        (["--fetch", "w", "--state", "train.pb"], "not a safetensors file"),
        (["--fetch", "w", "--device", "abacus"], "abacus"),
        (["--fetch", "w", "--fetch", "loss", "--out", "out.npy"], "holds one array"),
        (["--fetch", "w", "--out", "./train.pb"], "also uses that file"),
        (["--fetch", "w", "--out", "same", "--save-state", "./same"], "also uses that file"),
        (["--steps", "1000000000000", "--save-state", "missing/state"], "no folder 'missing'"),
    ],
)
def test_an_error_exits_with_1_names_its_cause_and_changes_no_file(arguments, complaint):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert complaint in train(*arguments, status=1).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("value", "complaint"),
    [("[1,", "ends too soon"), ("1,5", "neither a file nor a literal"), ("[[1]]", "[1, 1]"), ("x.csv", "CSV")],
)
def test_a_wrong_feed_is_explained(value, complaint):
    Path("x.csv").write_text("1,2\n")
    done = refluent("run", "train.pb", "--feed", f"x={value}", "--feed", "lr=1", "--fetch", "w", status=1)
    assert complaint in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [[], ["fly"], ["run"], ["show", "a", "b"], ["run", "train.pb", "--steps", "0"], ["run", "train.pb", "--fast"]],
)
def test_wrong_usage_exits_with_2(arguments):
    assert refluent(*arguments, status=2).stderr


@pytest.mark.parametrize("option", ["--state", "--save-state", "--out"])
def test_an_empty_file_name_is_not_taken_for_none(option):
    assert "empty" in train("--fetch", "w", option, "", status=2).stderr


def test_output_that_cannot_be_written_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run(["refluent", "show", "train.pb"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "No space" in done.stderr


def test_show_prints_what_python_prints():
    assert refluent("show", "train.pb").stdout == str(rf.Program.load("train.pb"))


def test_the_help_and_the_manual_cover_every_command_with_its_options_and_an_example():
    commands = re.findall(r"^  (\w+) ", refluent("--help").stdout.partition("SUBCOMMANDS:")[2], re.MULTILINE)
    sections = dict(
        re.findall(r"## `refluent (\w+)`\n(.*?)(?=\n## |\Z)", (ROOT / "docs/cli.md").read_text(), re.DOTALL)
    )
    assert commands == list(sections) and "train" in commands
    for command, section in sections.items():
        text = refluent(command, "--help").stdout
        assert f"Example: refluent {command} " in text and f"refluent {command} " in section
        options = set(re.findall(r"--[a-z-]+", text)) - {"--help"}
        tabled = set(re.findall(r"^\| `(--[a-z-]+)", section, re.MULTILINE))
        assert tabled <= options <= set(re.findall(r"--[a-z-]+", section)), command


def test_the_manuals_program_runs():
    (program,) = re.findall(r"```textproto\n(.*?)```", (ROOT / "docs/file-format.md").read_text(), re.DOTALL)
    Path("square.pbtxt").write_text(program)
    assert refluent("run", "square.pbtxt", "--feed", "x=[2,3]").stdout == "y = [4, 9]\n"


def test_the_version_is_the_packages():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert refluent("--version").stdout == f"refluent {version}\n"
