"""`epcheck validate`: a vendor's one command, which is `epcheck run --suite vendor`."""

import argparse

from epcheck import hardware
from epcheck.cli import run


def main(arguments: argparse.Namespace) -> int:
    """Runs every suite on the named targets, by default in two processes."""
    # More would share one device's memory among several large cases.
    if arguments.n is None and not arguments.tx and hardware.usable_cores() > 1:
        arguments.n = "2"
    return run.main(arguments)
