"""`epcheck schema`: prints the JSON Schema of results.json."""

import argparse
from importlib.resources import files

from epcheck.cli.console import open_console
from epcheck.results import status


def main(_: argparse.Namespace) -> int:
    open_console().out(files("epcheck").joinpath("results.schema.json").read_text("utf-8"), end="")
    return status.OK
