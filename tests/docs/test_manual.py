"""The manual's samples run and print what it says, its links lead somewhere, and it names the whole module."""

import re
import subprocess

import numpy as np
import pytest
import refluent as rf
from manual import PAGES, ROOT, blocks, run_python_samples

# The importers' samples need models or peers, so they run with the peers. The GPU's need one.
ELSEWHERE = ("docs/import.md", "docs/jax.md", "docs/pytorch.md", "docs/gpu.md")
PYTHON_PAGES = [page for page in PAGES if blocks(page, "python") and page not in ELSEWHERE]


@pytest.mark.parametrize("page", PYTHON_PAGES)
def test_the_samples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python_samples(page, {"np": np, "rf": rf})
    if page in ("README.md", "docs/tutorial.md"):
        (commands,) = (block for block in blocks(page, "sh") if block.startswith("refluent "))
        subprocess.run(["bash", "-e", "-c", commands], check=True)


def test_the_sample_program_file_squares_its_input(tmp_path):
    (tmp_path / "square.pbtxt").write_text(*blocks("docs/file-format.md", "textproto"))
    assert rf.Executor().run(rf.Program.load(tmp_path / "square.pbtxt"), {"x": [3, 4]}, "y").tolist() == [9, 16]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`.*?`", "", (ROOT / page).read_text(), flags=re.DOTALL)
    for file, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.parametrize(
    "module", [rf, rf.nn, rf.init, rf.optim, rf.linalg, rf.special, rf.random], ids=lambda m: m.__name__
)
def test_every_public_name_is_in_the_manual(module):
    code = " ".join(span for page in PAGES for span in re.findall(r"`+[^`]+`+", (ROOT / page).read_text()))
    words = set(re.findall(r"\w+", code))
    assert [name for name in dir(module) if name[0] != "_" and not {name, re.sub(r"\dd", "Nd", name)} & words] == []
