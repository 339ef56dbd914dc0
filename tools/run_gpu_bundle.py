#!/usr/bin/env python3
"""Runs the bundle's tests, times each workload on Refluent alone, and then times it beside its peers.

It goes on past a failure, and exits with 1 if there was any.
"""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
PYTEST = [sys.executable, "-m", "pytest", "--verbose", "--tb=short", "--capture=sys"]
KERNELS = "[#region_test]~[cpu],[#request_test]~[cpu],[#call_test]~[cpu]"
# A fault on a GPU ends all of its process's work there, so each file has a process of its own.
TESTS = {
    "kernels": ["kernels_test", "--filenames-as-tags", KERNELS, "--durations=yes"],
    **{f"gpu_{file.stem[5:]}": [*PYTEST, str(file)] for file in sorted(BUNDLE.glob("tests/kernels/cuda/test_*.py"))},
    "unsigned": [*PYTEST, "tests/ops/test_unsigned.py"],
    **{
        f"acceptance_{name}": [*PYTEST, f"tests/acceptance/test_{name}.py"]
        for name in ("reference_programs", "control_flow", "gradients", "executor")
    },
}
# Refluent's back end for each suite, and then its peers'.
SUITES = {
    "workloads": ["refluent", "torch", "jax"],
    "simulations": ["refluent", "jax"],
    "libraries": ["refluent.from_jax", "jax"],
    "modules": ["refluent", "torch", "torch.compile"],
}
MISSING = "ModuleNotFoundError"
LONGEST_WORKLOAD = 900  # Seconds.


class Job:
    """Runs parts, and after each brings the results' folder up to date, so that a job which is cut short loses none."""

    def __init__(self, device: str, results: Path, scratch: Path) -> None:
        self.device, self.results, self.scratch = device, results, scratch
        self.environment = environment_for(device)
        self.outcomes: dict[str, str] = {}
        self._groups: set[int] = set()
        self._lock = threading.Lock()
        (results / "figures.jsonl").write_text("")

    def _end(self, group: int) -> None:
        self._groups.discard(group)
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    def interrupt(self, number: int, _frame: object) -> None:
        """A part has a process group of its own, so a terminal's signals do not reach it."""
        for group in list(self._groups):
            self._end(group)
        self._pack("interrupted.tar.gz")
        os._exit(128 + number)

    def _pack(self, draft: str = "draft.tar.gz") -> None:
        with tarfile.open(self.results / draft, "w:gz") as archive:
            archive.add(self.scratch, "logs")
        (self.results / draft).replace(self.results / "logs.tar.gz")

    def _run(self, name: str, command: list[str], deadline: float) -> str:
        """Gives the outcome. The deadline ends the part, with all that it started."""
        seconds = deadline - time.monotonic()
        with (self.scratch / f"{name}.log").open("w") as log:
            if seconds <= 0:
                return "FAILED: no time was left"
            process = subprocess.Popen(
                command, cwd=BUNDLE, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )
        self._groups.add(process.pid)
        try:
            status = process.wait(seconds if math.isfinite(seconds) else None)
        except subprocess.TimeoutExpired:
            return f"FAILED to end in {seconds:.0f} s"
        finally:
            self._end(process.pid)
        return "passed" if status == 0 else f"FAILED with status {status}"

    def _lines(self, name: str) -> list[str]:
        return (self.scratch / f"{name}.log").read_text(errors="replace").strip().splitlines()

    def _report(self, name: str, outcome: str, shown_lines: int) -> None:
        lines = self._lines(name)[::-1][: 20 if outcome.startswith("FAILED") else shown_lines][::-1]
        with self._lock:
            self.outcomes[name] = outcome
            print("\n    ".join([f"{name}: {outcome}", *lines]), flush=True)
            self._pack()

    def test(self, name: str, deadline: float) -> None:
        self._report(name, self._run(name, TESTS[name], deadline), 1)

    def workloads_of(self, suite: str, deadline: float) -> list[str]:
        outcome = self._run(suite, [sys.executable, "-c", f"import {suite}; print(*{suite}.WORKLOADS)"], deadline)
        last = "".join(self._lines(suite)[-1:])
        if outcome == "passed":
            return last.split()
        self._report(suite, "skipped" if last.startswith(MISSING) else outcome, 1)
        return []

    def measure(self, suite: str, workload: str, backends: list[str], deadline: float) -> bool:
        """Gives whether Refluent, which is the first of the back ends, had a figure."""
        name = f"{suite}.{workload}.{'compared' if backends[1:] else 'alone'}"
        file = self.scratch / f"{name}.json"
        options = [f"--suite={suite}", f"--backends={','.join(backends)}", f"--device={self.device}", f"--json={file}"]
        outcome = self._run(name, [sys.executable, "benchmarks/compare.py", workload, "--rounds=2", *options], deadline)
        if outcome == "passed":
            report = json.loads(file.read_text())
            rows = report["figures"][workload]
            line = {"suite": suite, "workload": workload, "figures": rows}
            if speedup := report["speedups"].get(workload):
                line["speedup"] = speedup
            with (self.results / "figures.jsonl").open("a") as figures:
                print(json.dumps(line), file=figures)
            if failure := rows[backends[0]].get("failed"):
                outcome = f"skipped: {failure}" if failure.startswith(MISSING) else "FAILED"
        # The last line of a run without peers is a speed-up of 0.
        self._report(name, outcome, len(backends) + 1 if backends[1:] else 0)
        if outcome == "passed" and not backends[1:]:
            print("    {step_ms:.2f} ms/step, {first_s:.2f} s to first".format(**rows[backends[0]]), flush=True)
        return outcome == "passed"


def environment_for(device: str) -> dict[str, str]:
    def with_paths(variable: str, first: list[Path], last: list[Path]) -> str:
        return os.pathsep.join(map(str, [*first, *filter(None, [os.environ.get(variable)]), *last]))

    # Where PyTorch's wheels and the toolkit put CUDA's libraries.
    wheels = Path(sysconfig.get_path("purelib"), "nvidia")
    libraries = [*(wheels / name / "lib" for name in ("cu13", "cudnn", "nccl")), Path("/usr/local/cuda/lib64")]
    return {
        "REFLUENT_THINNING": "5",
        **os.environ,
        "REFLUENT_DEVICE": device,
        "REFLUENT_CALL_COUNTER": str(BUNDLE / "site/bin/libcounter.so"),
        # JAX would take most of the GPU's memory.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONPATH": with_paths("PYTHONPATH", [BUNDLE / "site", BUNDLE / "benchmarks"], []),
        "PATH": with_paths("PATH", [BUNDLE / "site/bin"], []),
        "LD_LIBRARY_PATH": with_paths("LD_LIBRARY_PATH", [], libraries),
    }


def share_of(end: float, parts_left: int) -> float:
    """A part that hangs may take three times its share of the time that is left, and no more."""
    now = time.monotonic()
    return min(end, now + LONGEST_WORKLOAD, now + 3 * (end - now) / parts_left)


def run_parts(job: Job, parts: set[str], seconds: float) -> set[str]:
    """Gives the parts that it does not know."""
    start = time.monotonic()
    end = start + seconds
    others = parts - {"tests", *TESTS}
    tests = [name for name in TESTS if {name, "tests"} & parts]
    tests_end = start + 0.35 * seconds if others else end
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda name: job.test(name, tests_end), tests))

    workloads, unknown = [], others - SUITES.keys()
    for suite in SUITES:
        for name in job.workloads_of(suite, end) if suite in parts or unknown else []:
            if suite in parts or name in unknown:
                workloads.append((suite, name))
                unknown.discard(name)
    sound = [
        (suite, name)
        for done, (suite, name) in enumerate(workloads)
        if job.measure(suite, name, SUITES[suite][:1], share_of(end, len(workloads) - done))
    ]
    for done, (suite, name) in enumerate(sound):
        job.measure(suite, name, SUITES[suite], share_of(end, len(sound) - done))
    return unknown


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join(["tests", *TESTS, *SUITES])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all; or a workload, or some of: {known}")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--seconds", type=float, default=math.inf, help="a time limit, of which tests get a third")
    parser.add_argument("--logs", type=Path, default=BUNDLE / "logs", help="a folder for figures.jsonl and logs.tar.gz")
    arguments = parser.parse_args()

    start = time.monotonic()
    arguments.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(arguments.device, arguments.logs.resolve(), Path(scratch))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, job.interrupt)
        unknown = run_parts(job, set(arguments.parts or ["tests", *SUITES]), arguments.seconds)

    passed = sum(outcome == "passed" for outcome in job.outcomes.values())
    print(f"{passed} of {len(job.outcomes)} parts passed in {time.monotonic() - start:.0f} s. See {job.results}.")
    if failed := [name for name, outcome in job.outcomes.items() if outcome.startswith("FAILED")]:
        print(f"These failed: {', '.join(failed)}.")
    if unknown:
        parser.error(f"there is no part {', '.join(sorted(unknown))}. A part is a workload, or one of: {known}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
