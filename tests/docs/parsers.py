"""The command's real parsers."""

import argparse

from epcheck import cli

PARSER = cli._parser()
SUBCOMMANDS = next(action.choices for action in PARSER._actions if action.dest == "command")


def flags_of(subcommand):
    """Those that its `--help` shows, in their long form where they have one."""
    shown = (a for a in SUBCOMMANDS[subcommand]._actions if a.help != argparse.SUPPRESS)
    flags = {flag for action in shown for flag in action.option_strings}
    return flags - {"-h", "--help", "-v"}
