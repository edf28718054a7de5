"""A throwaway process on a target, in which a case keeps several sessions alive."""

import contextlib
from collections.abc import Iterator

from epcheck.checks.context import CheckContext
from epcheck.checks.isolation.compiling import Compiled, Compiling
from epcheck.checks.isolation.lifecycle import Lifecycle
from epcheck.checks.isolation.live_sessions import LiveSession
from epcheck.checks.isolation.racing import Racing
from epcheck.checks.isolation.session_group import SessionGroup
from epcheck.checks.outcomes import NotChecked

__all__ = ["Compiled", "LiveSession", "Process"]


class Process(Racing, Lifecycle, Compiling):
    """Every answer in it is held to the right one, and every output is watched once returned."""


@contextlib.contextmanager
def open_process(context: CheckContext, fresh: bool = False) -> Iterator[Process]:
    """Implements `Target.process`."""
    with open_group(context, fresh) as group:
        process = Process(context, group)
        yield process
        process._finish()


@contextlib.contextmanager
def open_group(context: CheckContext, fresh: bool = False) -> Iterator[SessionGroup]:
    """Lends the target's spare worker, and stops it afterwards if it may have been damaged."""
    worker = context.run.target_pool.spare(context.name)
    if fresh:
        worker.stop()
    worker.start()
    group = SessionGroup(worker, context.settings.timeouts)
    try:
        yield group
        if group.spoilt:
            worker.stop()
    except NotChecked:
        if group.spoilt or group.forget().failure:
            worker.stop()
        raise
    except BaseException:
        worker.stop()
        raise
