#!/usr/bin/env python3
"""Compares two ranks of one thread with two independent jobs of one thread, on the Fashion-MNIST example.

./dev python benchmarks/scaling.py FOLDER [--rows 128] [--rounds 11] [--at-least 0.85]
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

TRAIN = "refluent train model.pb --data train.npz --loss cross_entropy:logits:labels --lr 0.002 --threads 1"
# Short turns see the same machine, where its speed drifts.
ROWS_IN_A_TURN = 12_800


def rows_per_second(folder: Path, prefixes: list[list[str]], batch_size: int) -> float:
    """Starts an epoch after each prefix, all at once, and adds up their rates."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        logs = [Path(scratch, f"{index}.jsonl") for index in range(len(prefixes))]
        jobs = []
        for prefix, log in zip(prefixes, logs):
            options = ["--batch-size", str(batch_size), "--log", str(log), "--checkpoint", f"{log}.safetensors"]
            command = [*prefix, *TRAIN.split(), *options]
            jobs.append(stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)))
        if any(job.wait() for job in jobs):
            sys.exit("a job failed")
        epochs = [json.loads(log.read_text().splitlines()[-1]) for log in logs]
    return sum(epoch["rows"] / epoch["seconds"] for epoch in epochs)


def compare(folder: Path, rows: int) -> float:
    apart = rows_per_second(folder, [[], []], rows)
    together = rows_per_second(folder, [[os.environ["REFLUENT_MPI"] + "/bin/mpirun", "-n", "2"]], 2 * rows)
    print(f"two jobs {apart:.0f} rows/s, two ranks {together:.0f} rows/s: {together / apart:.3f}", flush=True)
    return together / apart


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="what examples/fashion_mnist.py wrote")
    parser.add_argument("--rows", type=int, default=128, help="in each process's part of a batch")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--at-least", type=float, default=0, help="fail if the median ratio is lower")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, np.load(arguments.folder / "train.npz") as data:
        shutil.copy(arguments.folder / "model.pb", scratch)
        np.savez(Path(scratch, "train.npz"), **{name: data[name][:ROWS_IN_A_TURN] for name in data})
        ratios = [compare(Path(scratch), arguments.rows) for _ in range(arguments.rounds)]
    print(f"median {statistics.median(ratios):.3f}, from {min(ratios):.3f} to {max(ratios):.3f}")
    if statistics.median(ratios) < arguments.at_least:
        sys.exit(f"that is below {arguments.at_least}")


if __name__ == "__main__":
    main()
