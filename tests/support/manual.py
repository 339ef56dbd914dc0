"""The manual's pages, and the samples on them."""

import contextlib
import io
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    "examples/README.md",
    *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md")),
]
SAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_python_samples(page, names):
    """Runs them in order, in one namespace. One that a text block follows must print that text."""
    for code, output in SAMPLE.findall((ROOT / page).read_text()):
        if shutil.which("dot") is None:
            code = code.replace(".svg", ".dot")
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, "model.py", "exec"), names)
        assert not output or printed.getvalue() == output, printed.getvalue()
