"""What epcheck costs before it does anything, in CPU time, which a busy machine disturbs least.

Run it with the interpreter of an environment that has only epcheck's wheel and its dependencies.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

# Timed from inside: the difference between two whole runs would drown in their noise.
UNRELATED_RUN = """
import collections, importlib.metadata, sys, time, pytest

seconds, owners = collections.Counter(), {}

def timed(label, function):
    def wrapper(*args):
        started = time.process_time()
        result = function(*args)
        seconds[label(result, *args)] += time.process_time() - started
        return result
    return wrapper

def loading(plugin, point):
    owners[id(plugin)] = f"loading the plugin of {point.dist.name}"
    return owners[id(plugin)]

point, manager = importlib.metadata.EntryPoint, pytest.PytestPluginManager
point.load = timed(loading, point.load)
register = timed(lambda _, __, plugin, name: owners.get(id(plugin)), manager.register)
manager.register = lambda self, plugin, name=None: register(self, plugin, name)
files = importlib.metadata.Distribution.files.fget
listing = timed(lambda _, dist: dist.name == "epcheck" and "pytest listing epcheck's files", files)
importlib.metadata.Distribution.files = property(listing)
assert pytest.main(["-q"]) == 0
for label in filter(None, seconds):
    print(seconds[label], label, file=sys.stderr)
"""


def spent() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def one_round(folder: str) -> dict[str, float]:
    before = spent()
    subprocess.run([sys.executable, "-m", "epcheck", "--help"], capture_output=True, check=True)
    seconds = {"epcheck --help": spent() - before}
    command = [sys.executable, "-c", UNRELATED_RUN]
    lines = subprocess.run(command, cwd=folder, capture_output=True, check=True, text=True).stderr
    pairs = (line.split(" ", 1) for line in lines.splitlines())
    return seconds | {label: float(number) for number, label in pairs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=15)
    repeats, times = parser.parse_args().repeats, defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_unrelated.py").write_text("def test_nothing(): pass")
        one_round(folder)  # writes the bytecode
        for _ in range(repeats):
            for label, seconds in one_round(folder).items():
                times[label].append(seconds)
    for label, each in sorted(times.items()):
        print(f"{label}: {statistics.median(each) * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
