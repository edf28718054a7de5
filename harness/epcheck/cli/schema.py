"""`epcheck schema`: the JSON Schema of results.json."""

import argparse
import sys
from importlib.resources import files

from epcheck.report import status


def main(_: argparse.Namespace) -> int:
    sys.stdout.write(files("epcheck").joinpath("results.schema.json").read_text("utf-8"))
    return status.OK
