"""Checks plrjax on the device that JAX finds, and writes what it learns to one JSON file.

Each step is a process of its own, so a crash or a hang in one is a failure with a name, and the
others still run. This process never touches the device.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from bench.accelerator.results import MARK

ROOT = Path(__file__).parents[2]
STEPS = "tests", "learning", "resuming", "timings"


class Report:
    """The file is whole after every result, so a check that is cut short still leaves one."""

    def __init__(self, path):
        self.path, self.began, self.results = path, time.monotonic(), []
        self._lock = threading.Lock()
        self.write("running")

    @property
    def seconds(self):
        return time.monotonic() - self.began

    @property
    def failures(self):
        return [result["name"] for result in self.results if result["status"] == "failed"]

    def add(self, name, status, **details):
        shown = (f"{k} {brief(v)}" for k, v in details.items() if k != "traceback")
        with self._lock:
            print(f"{self.seconds:3.0f} s  {status:8}  {name}: {', '.join(shown)}", flush=True)
            self.results.append({"name": name, "status": status, **details})
            self.write("running")

    def write(self, status):
        summary = {"status": status, "seconds": round(self.seconds), "failures": self.failures}
        partial = self.path.with_name(f"{self.path.name}.partial")
        partial.write_text(json.dumps(summary | {"results": self.results}, indent=2) + "\n")
        partial.replace(self.path)


def brief(value):
    return f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())


def run(report, deadline, name, arguments):
    """Runs Python with the arguments, and adds the results that it prints to the report."""
    # Each process would otherwise take three quarters of a GPU's memory for itself.
    env = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command, printed = [sys.executable, *arguments], ""
    with psutil.Popen(command, cwd=ROOT, env=env, text=True, errors="replace", **pipes) as process:
        timer = threading.Timer(deadline - report.seconds, stop, [process])
        timer.start()
        try:
            for line in process.stdout:
                if line.startswith(MARK):
                    report.add(**json.loads(line.removeprefix(MARK)))
                else:
                    printed = (printed + line)[-4000:]
        finally:
            timer.cancel()
    if process.returncode:
        last_line = printed.strip().rpartition("\n")[2]
        cause = f"exit status {process.returncode}: {last_line}"
        if report.seconds >= deadline:
            cause = f"stopped at the time limit of {deadline:g} s; --limit raises it"
        report.add(name, "failed", cause=cause, traceback=printed)


def stop(process):
    for each in (*process.children(recursive=True), process):
        each.kill()


def check(report, steps, deadline):
    def step(name, module, *arguments):
        if name in ("device", *steps):
            run(report, deadline, name, ["-m", f"bench.accelerator.{module}", *arguments])

    step("device", "device")
    if report.failures:
        return
    # One process at a time can hold a TPU. On a GPU, each takes about 1 GB.
    is_shared = report.results[0]["platform"] != "tpu"
    workers = min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else 4, 8) * is_shared
    with ThreadPoolExecutor(3 if is_shared else 1) as pool:
        jobs = [pool.submit(step, name, "training", name) for name in ("learning", "resuming")]
        jobs.append(pool.submit(step, "tests", "tests", str(workers)))
        for job in jobs:
            job.result()
    step("timings", "timings")


def main():
    about = __doc__.partition("\n")[0]
    parser = argparse.ArgumentParser(prog="python -m bench.accelerator", description=about)
    parser.add_argument("--out", type=Path, default="accelerator.json", help="%(default)s")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=STEPS, help="steps to run")
    parser.add_argument("--limit", type=float, default=480, help="seconds in all (%(default)s)")
    options = parser.parse_args()
    try:
        report = Report(options.out)
    except OSError as error:
        parser.error(f"cannot write {options.out}: {error.strerror}")
    check(report, options.only, options.limit)
    report.write("failed" if report.failures else "passed")
    verdict = f"FAILED: {', '.join(report.failures)}" if report.failures else "Passed"
    print(f"{verdict}. The results are in {report.path}.")
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
