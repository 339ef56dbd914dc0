#!/usr/bin/env python3
"""Compares two ranks of one thread with two independent jobs of one thread, on the Fashion-MNIST example.

./dev python benchmarks/scaling.py FOLDER [--rows 128] [--rounds 5] [--at-least 0.85]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TRAIN = "refluent train model.pb --data train.npz --loss cross_entropy:logits:labels --lr 0.002 --threads 1"


def rows_per_second(folder: Path, prefixes: list[list[str]], batch_size: int) -> float:
    """Starts an epoch after each prefix, all at once, and adds up their rates."""
    with tempfile.TemporaryDirectory() as scratch:
        logs = [Path(scratch, f"{index}.jsonl") for index in range(len(prefixes))]
        jobs = []
        for prefix, log in zip(prefixes, logs):
            options = ["--batch-size", str(batch_size), "--log", str(log), "--checkpoint", f"{log}.safetensors"]
            jobs.append(subprocess.Popen([*prefix, *TRAIN.split(), *options], cwd=folder, stdout=subprocess.DEVNULL))
        if any([job.wait() for job in jobs]):  # noqa: C419 (every job is waited for)
            sys.exit("a job failed")
        epochs = [json.loads(log.read_text().splitlines()[-1]) for log in logs]
    return sum(epoch["rows"] / epoch["seconds"] for epoch in epochs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="what examples/fashion_mnist.py wrote")
    parser.add_argument("--rows", type=int, default=128, help="in each process's part of a batch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--at-least", type=float, default=0, help="fail if the median ratio is lower")
    arguments = parser.parse_args()
    mpirun = [os.environ["REFLUENT_MPI"] + "/bin/mpirun", "-n", "2"]

    ratios = []
    # The two take turns, so that a machine whose speed drifts favours neither.
    for _ in range(arguments.rounds):
        apart = rows_per_second(arguments.folder, [[], []], arguments.rows)
        together = rows_per_second(arguments.folder, [mpirun], 2 * arguments.rows)
        ratios.append(together / apart)
        print(f"two jobs {apart:.0f} rows/s, two ranks {together:.0f} rows/s: {ratios[-1]:.3f}", flush=True)
    print(f"median: {statistics.median(ratios):.3f}")
    if statistics.median(ratios) < arguments.at_least:
        sys.exit(f"that is below {arguments.at_least}")


if __name__ == "__main__":
    main()
