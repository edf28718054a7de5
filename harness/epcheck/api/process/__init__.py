"""A throwaway process on a target, in which a case keeps several sessions alive."""

from epcheck.api.process.compiling import Compiled, Compiling
from epcheck.api.process.lifecycle import Lifecycle
from epcheck.api.process.racing import Racing
from epcheck.api.process.sessions import LiveSession

__all__ = ["Compiled", "LiveSession", "Process"]


class Process(Racing, Lifecycle, Compiling):
    """Every answer in it is held to the right one, and every output is watched once returned."""
