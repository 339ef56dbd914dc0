#!/usr/bin/env python3
"""Measures how much of its speed a process keeps when another runs the same workload on the same cores.

python sharing.py [WORKLOAD ...] [--at-least 0.4]
"""

import argparse
import multiprocessing
import sys
import time
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier

from workloads import WORKLOADS


def count_steps(workload: str, seconds: float, start: Barrier, rates: "SimpleQueue[float]") -> None:
    from backends import BACKENDS

    step, _ = BACKENDS["refluent"](WORKLOADS[workload](), "cpu")
    step()
    start.wait()
    steps, begun = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - begun) < seconds:
        step()
        steps += 1
    rates.put(steps / elapsed)


def slowest_rate(workload: str, processes: int, seconds: float) -> float:
    context = multiprocessing.get_context("spawn")
    start, rates = context.Barrier(processes), context.SimpleQueue()
    workers = [context.Process(target=count_steps, args=(workload, seconds, start, rates)) for _ in range(processes)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    if any(worker.exitcode for worker in workers):
        sys.exit(f"{workload} failed")
    return min(rates.get() for _ in workers)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--at-least", type=float, default=0.0, help="fail unless every share reaches this")
    args = parser.parse_args()
    shares = []
    for workload in args.workloads or WORKLOADS:
        shares.append(slowest_rate(workload, 2, args.seconds) / slowest_rate(workload, 1, args.seconds))
        print(f"{workload:14} the slower of two keeps {shares[-1]:.0%}", flush=True)
    return int(min(shares) < args.at_least)


if __name__ == "__main__":
    sys.exit(main())
