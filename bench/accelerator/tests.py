"""Runs the tests whose results may depend on the device, which have the mark `device`."""

import sys

import pytest

from bench.accelerator.results import emit


class Reporter:
    def __init__(self):
        self.num_passed = 0

    def pytest_runtest_logreport(self, report):
        self.num_passed += report.passed and report.when == "call"
        self.pytest_collectreport(report)

    def pytest_collectreport(self, report):
        if report.failed:
            text = report.longreprtext
            cause = next((line[1:] for line in text.splitlines() if line[:2] == "E "), text)
            emit(report.nodeid, "failed", cause=cause.strip()[:500], traceback=text[-4000:])


if __name__ == "__main__":
    reporter = Reporter()
    options = ["-q", "--tb=short", "-m", "device and not suites", "--dist", "worksteal"]
    options += ["--ignore-glob=*/test_seeing.py"]  # It needs the extra video.
    code = pytest.main([*options, "-n", sys.argv[1]], [reporter])
    emit("tests", "failed" if code else "passed", num_passed=reporter.num_passed)
