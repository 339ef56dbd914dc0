#!/usr/bin/env python3
"""Turns the figures of `compare.py --json FIGURES` into the tables and the bar chart of docs/performance.md.

python report.py FIGURES CHART.svg
"""

import argparse
import json
from pathlib import Path

NAMES = {"refluent": "Refluent", "torch": "PyTorch", "torch.compile": "`torch.compile`", "jax": "JAX"}
Figures = dict[str, dict[str, dict[str, float]]]


def table(figures: Figures, key: str, digits: str, speedups: dict[str, float] | None = None) -> str:
    backends = [name for name in NAMES if any(name in rows for rows in figures.values())]
    header = ["Workload", *(NAMES[name] for name in backends), *(["Speed-up"] if speedups else [])]
    lines = [header, ["---", *["--:"] * (len(header) - 1)]]
    for workload, rows in figures.items():
        cells = ["fails" if "failed" in rows[name] else format(rows[name][key], digits) for name in backends]
        lines.append([f"`{workload}`", *cells, *([f"{speedups[workload]:.2f}"] if speedups else [])])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(speedups: dict[str, float]) -> str:
    left, width, row, top = 120, 440, 24, 36
    unit, bottom = width / max(1.0, *speedups.values()), top + row * len(speedups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + width + 60}" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="20" font-weight="bold">Speed-up over the fastest peer</text>',
    ]
    for place, (name, speedup) in enumerate(sorted(speedups.items(), key=lambda item: -item[1])):
        y = top + row * place
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{left}" y="{y}" width="{unit * speedup:.1f}" height="{row - 6}" fill="#3b76af"/>',
            f'<text x="{left + unit * max(speedup, 1) + 6:.1f}" y="{y + 14}">{speedup:.2f}</text>',
        ]
    parts += [
        f'<path d="M{left + unit:.1f} {top - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{left + unit:.1f}" y="{bottom + 16}" text-anchor="middle">equal</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figures", type=Path)
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    report = json.loads(args.figures.read_text())
    figures, speedups = report["figures"], report["speedups"]
    args.chart.write_text(chart(speedups))
    tables = [table(figures, "step_ms", ".2f", speedups), table(figures, "first_s", ".2f")]
    print(*tables, table(figures, "memory_mb", ".0f"), sep="\n\n")


if __name__ == "__main__":
    main()
