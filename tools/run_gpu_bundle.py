#!/usr/bin/env python3
"""Runs the bundle's tests, and then its benchmark. It goes on past a failure, and exits with 1 if there was any."""

import argparse
import os
import signal
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
PYTEST = [sys.executable, "-m", "pytest", "--verbose", "--tb=short", "--capture=sys"]
# A fault on a GPU ends all of its process's work there, so each file has a process of its own.
TESTS = {
    "kernels": ["kernels_test", "--filenames-as-tags", "[#region_test]~[cpu],[#request_test]~[cpu]", "--durations=yes"],
    **{f"gpu_{file.stem[5:]}": [*PYTEST, str(file)] for file in sorted(BUNDLE.glob("tests/kernels/cuda/test_*.py"))},
    **{
        f"acceptance_{name}": [*PYTEST, f"tests/acceptance/test_{name}.py"]
        for name in ("reference_programs", "control_flow", "gradients", "executor")
    },
}
# JAX would take most of the GPU's memory, and both peers would use TF32, which Refluent does not.
FOR_PEERS = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    "NVIDIA_TF32_OVERRIDE": "0",
}


@dataclass
class Launcher:
    environment: dict[str, str]
    logs: Path
    groups: set[int] = field(default_factory=set)

    def end(self, group: int) -> None:
        self.groups.discard(group)
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    def interrupt(self, number: int, _frame: object) -> None:
        """A part has a process group of its own, so a terminal's signals do not reach it."""
        for group in list(self.groups):
            self.end(group)
        os._exit(128 + number)

    def run(self, name: str, command: list[str], deadline: float, shown_lines: int) -> bool:
        """Reports one part, and gives whether it passed. The deadline ends it, with all that it started."""
        start, log = time.monotonic(), self.logs / f"{name}.log"
        if start >= deadline:
            print(f"{name}: no time was left", flush=True)
            return False
        with log.open("w") as output:
            process = subprocess.Popen(
                command, cwd=BUNDLE, env=self.environment, stdout=output, stderr=output, start_new_session=True
            )
        self.groups.add(process.pid)
        try:
            status = process.wait(deadline - start)
            outcome = "passed" if status == 0 else f"FAILED with status {status}"
        except subprocess.TimeoutExpired:
            outcome = "FAILED to end in time"
        self.end(process.pid)
        lines = log.read_text(errors="replace").strip().splitlines()[-(shown_lines if outcome == "passed" else 20) :]
        print("\n    ".join([f"{name}: {outcome} ({time.monotonic() - start:.0f} s)", *lines]), flush=True)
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
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONPATH": with_paths("PYTHONPATH", [BUNDLE / "site"], []),
        "PATH": with_paths("PATH", [BUNDLE / "site/bin"], []),
        "LD_LIBRARY_PATH": with_paths("LD_LIBRARY_PATH", [], libraries),
    }


def main() -> int:
    start = time.monotonic()
    sys.path.insert(0, str(BUNDLE / "benchmarks"))
    from workloads import WORKLOADS

    parts = ["tests", *TESTS, *WORKLOADS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all; or some of: {', '.join(parts)}")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument(
        "--seconds", type=float, default=470, help="the time limit, of which a benchmark gets over half"
    )
    parser.add_argument("--logs", type=Path, default=BUNDLE / "logs", help="the folder for each part's whole output")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {', '.join(sorted(unknown))}. The parts are {', '.join(parts)}.")
    chosen = set(arguments.parts or parts)
    tests = [name for name in TESTS if {name, "tests"} & chosen]
    workloads = [name for name in WORKLOADS if name in chosen]

    arguments.logs.mkdir(parents=True, exist_ok=True)
    launcher = Launcher(environment_for(arguments.device), arguments.logs.resolve())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, launcher.interrupt)
    end = start + arguments.seconds
    tests_end = start + 0.4 * arguments.seconds if workloads else end
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = dict(zip(tests, pool.map(lambda name: launcher.run(name, TESTS[name], tests_end, 1), tests)))
    launcher.environment = FOR_PEERS | launcher.environment
    for done, name in enumerate(workloads):
        # One that hangs may take twice its share of the time, and no more.
        deadline = min(end, time.monotonic() + 2 * (end - time.monotonic()) / (len(workloads) - done))
        # A speed-up is 0 if Refluent fails or disagrees, so any bound above that catches both and no slowness.
        options = ["--device", arguments.device, "--rounds=2", "--at-least=1e-9", f"--json={launcher.logs}/{name}.json"]
        passed[name] = launcher.run(name, [sys.executable, "benchmarks/compare.py", name, *options], deadline, 4)

    failed = [name for name, is_good in passed.items() if not is_good]
    print(f"{len(passed) - len(failed)} of {len(passed)} parts passed in {time.monotonic() - start:.0f} s.")
    if failed:
        print(f"These did not: {', '.join(failed)}. See {launcher.logs}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
