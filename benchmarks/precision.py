#!/usr/bin/env python3
"""Times a workload of modules.py under autocast: beside PyTorch's, and without the processor's bfloat16 instructions.

    python precision.py [WORKLOAD] [--only peer|avx2] [--rounds N]

As in compare.py, each system has a process of its own, and they take turns.
"""

import argparse
import dataclasses
import os
from collections.abc import Callable

import compare
import modules
import numpy as np
import refluent as rf
import torch
from backends import Runner

WORKLOADS = modules.WORKLOADS


def pytorch_under_autocast(job: modules.Job, device: str) -> Runner:
    return modules.pytorch(dataclasses.replace(job, loss=torch.autocast(device, torch.bfloat16)(job.loss)), device)


def refluent_under_autocast(job: modules.Job, device: str) -> Runner:
    with rf.autocast("bfloat16"):
        return modules.refluent(job, device)


def limited_to_avx2(build: Callable[[modules.Job, str], Runner]) -> Callable[[modules.Job, str], Runner]:
    def limited(job: modules.Job, device: str) -> Runner:
        os.environ["REFLUENT_MAX_ISA"] = "avx2"
        return build(job, device)

    return limited


BACKENDS = {
    "torch.autocast": pytorch_under_autocast,
    "refluent": modules.refluent,
    "refluent.autocast": refluent_under_autocast,
    "refluent.avx2": limited_to_avx2(modules.refluent),
    "refluent.avx2.autocast": limited_to_avx2(refluent_under_autocast),
}
# The first of each is float32, which the others' losses are compared with. The last is what the ratios are about.
GROUPS = {
    "peer": ["refluent", "torch.autocast", "refluent.autocast"],
    "avx2": ["refluent.avx2", "refluent.avx2.autocast"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", nargs="?", default="distilbert", choices=WORKLOADS)
    parser.add_argument("--only", choices=GROUPS)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    print("| System | Step | Our autocast's time over it | Memory | Loss, off float32's by |\n|---|--:|--:|--:|--:|")
    for group in [arguments.only] if arguments.only else GROUPS:
        names = GROUPS[group]
        options = {"suite": "precision", "device": "cpu", "patience": 300, "rounds": arguments.rounds}
        rows = compare.measure(arguments.workload, argparse.Namespace(backends=",".join(names), **options))
        if failures := {name: row["failed"] for name, row in rows.items() if "failed" in row}:
            raise SystemExit(str(failures))
        for name, row in rows.items():
            ratio = rows[names[-1]]["step_ms"] / row["step_ms"]
            error = np.abs(row["results"][0] / rows[names[0]]["results"][0] - 1).max()
            cells = f"{row['step_ms']:.0f} ms | {ratio:.2f} | {row['memory_mb']:.0f} MB | {error:.1%}"
            print(f"| `{name}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
