"""Finds the Python interpreter of an environment, so that one configuration suits every system."""

import os
import sys

# On Windows, a virtual environment has it in Scripts, and a conda environment at its top.
_PLACES = ("Scripts\\python.exe", "python.exe") if sys.platform == "win32" else ("bin/python",)


def find_interpreter(python: str) -> str:
    """The interpreter in the environment's folder `python`, or else `python` itself."""
    if not os.path.isabs(python):  # noqa: PTH117 (a bare name is for PATH to find)
        return python
    for place in _PLACES:
        if os.path.isfile(path := os.path.join(python, place)):  # noqa: PTH113, PTH118
            return path
    return python
