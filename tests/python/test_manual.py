"""The manual's Python samples run, and print what the text block after them says."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import refluent as rf

DOCS = Path(__file__).resolve().parents[2] / "docs"
SAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


@pytest.mark.parametrize("page", ["debugging.md", "derivatives.md"])
def test_the_samples_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    samples = SAMPLE.findall((DOCS / page).read_text())
    assert len(samples) >= 4
    names = {"np": np, "rf": rf}
    for code, output in samples:
        if shutil.which("dot") is None:
            code = code.replace(".svg", ".dot")
        exec(compile(code, "model.py", "exec"), names)
        printed = capsys.readouterr().out
        assert not output or printed == output
