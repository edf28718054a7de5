"""Measures the share of the sample provider's planted bugs that epcheck's suites catch.

A bug is caught if a run has a new failure that the healthy provider's run lacks. Each bug gets up
to three stages, until one catches it: the cases that are named after its operators, the graphs of
several operators, and the whole suites.
Build the provider first, with tools/build_sample_provider.py.
"""

import argparse
import os
import subprocess
import sys
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from epcheck.records.results import Result
from epcheck.results import store

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / "tools"
MIXED_GRAPHS = "edge/fusions/ or edge/pairs/ or random/"


@dataclass(frozen=True)
class PlantedBug:
    """One table of bugs.toml."""

    name: str
    operators: list[str]
    kind: str
    description: str
    set: str


def chosen_bugs(names: Sequence[str]) -> list[PlantedBug]:
    """Returns the bugs with these names or in these sets, or all if there are no names."""
    tables = tomllib.loads((TOOLS / "sample_provider" / "bugs.toml").read_text())["bugs"]
    bugs = [PlantedBug(**table) for table in tables]
    if unknown := set(names) - {bug.name for bug in bugs} - {bug.set for bug in bugs}:
        sys.exit(f"bugs.toml has no bug or set named {', '.join(sorted(unknown))}")
    return [bug for bug in bugs if not names or bug.name in names or bug.set in names]


def cases_of(bug: PlantedBug) -> str:
    """Returns a -k expression for the generated cases and node tests of the bug's operators."""
    words = ["state/probe"]  # it alone reports a fault of every compiled model
    for operator in bug.operators:
        words += [f"/{operator}-", f"onnx/test_{operator}_"]
    return f"({' or '.join(words)}) and not /huge/"


def run(options: argparse.Namespace, bug: str, *selection: str) -> tuple[int, list[Result]]:
    """Runs the suites with one bug or none, and returns the exit status and all failures."""
    folder = options.out / (bug or "healthy")
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "epcheck", "run", *selection]
    command += ["--config", str(TOOLS / "providers.toml"), "--target", "sample"]
    command += ["--format", "none", "--out", str(folder)]
    if bug:  # ONNX Runtime's own faults are known from the healthy run
        command += ["--blame-time", "0"]
    for suite in options.suite or ["vendor"]:
        command += ["--suite", suite]
    if options.workers:
        command += ["-n", options.workers]
    log = folder / "output.txt"
    environment = os.environ | {"SAMPLE_PROVIDER_BUG": bug}
    with log.open("w") as file:
        done = subprocess.run(command, env=environment, stdout=file, stderr=file, check=False)
    if done.returncode == 2 and selection:  # The chosen suites have no such case.
        return done.returncode, []
    if done.returncode not in (0, 1, 3):
        sys.exit(f"epcheck exited {done.returncode}: see {log}")
    return done.returncode, failures_in(folder / "results.json")


def failures_in(path: Path) -> list[Result]:
    results = store.read(path)
    if not results.targets["sample"].available:
        sys.exit(f"the sample provider didn't open: see {path}")
    return [result for result in results.results if result.target and result.status == "fail"]


def failures_of(
    options: argparse.Namespace, bug: PlantedBug, healthy: Sequence[Result]
) -> list[Result]:
    """Returns the failures that the bug causes, from the first selection of cases that has any."""
    selections = [["-k", cases_of(bug)], ["-k", MIXED_GRAPHS], []][: options.stages]
    excused = {result.key for result in healthy}
    for selection in selections:
        _, failures = run(options, bug.name, *selection)
        if caused := [each for each in failures if each.newly_failed and each.key not in excused]:
            return caused
    return []


def in_words(failures: Sequence[Result]) -> str:
    """Counts the failures by check and by the start of the case's id, which names its suite."""
    if not failures:
        return "MISSED"
    counts = Counter(f"{result.case.split('/')[0]} {result.check}" for result in failures)
    return "caught by " + ", ".join(f"{place} ({count})" for place, count in counts.most_common())


def print_share(title: str, bugs: Sequence[PlantedBug], caught: set[str]) -> None:
    count = sum(bug.name in caught for bug in bugs)
    print(f"{title}: {count} of {len(bugs)} caught, {count / len(bugs):.0%}")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="bugs or sets from bugs.toml; by default all")
    parser.add_argument("--suite", action="append", help="a suite to run; by default vendor")
    parser.add_argument("--stages", type=int, choices=(1, 2, 3), default=3, help="the last stage")
    parser.add_argument(
        "--operators-only", dest="stages", action="store_const", const=1, help="as --stages 1"
    )
    parser.add_argument("--healthy", type=Path, help="the results.json of an earlier healthy run")
    parser.add_argument("-n", dest="workers", help="epcheck's -n")
    parser.add_argument("--out", type=Path, default=ROOT / "reports" / "planted-bugs")
    return parser.parse_args()


def main() -> int:
    """Prints the verdicts and the shares. Returns 1 if the healthy provider isn't green."""
    options = read_options()
    bugs = chosen_bugs(options.names)
    if options.healthy:
        status, healthy = 0, failures_in(options.healthy)
    else:
        status, healthy = run(options, "")
        print(f"healthy: exit status {status}", flush=True)

    caught = set()
    for bug in bugs:
        failures = failures_of(options, bug, healthy)
        if failures:
            caught.add(bug.name)
        print(f"{bug.name:34} {bug.kind:13} {in_words(failures)}", flush=True)

    for name in dict.fromkeys(bug.set for bug in bugs):
        print_share(f"set {name}", [bug for bug in bugs if bug.set == name], caught)
    print_share("in all", bugs, caught)
    return 1 if status else 0


if __name__ == "__main__":
    sys.exit(main())
