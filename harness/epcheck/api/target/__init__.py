"""The `target` fixture's object. Each check keeps its methods in a file of its own."""

from epcheck.api.target.builds import Builds
from epcheck.api.target.caches import Caches
from epcheck.api.target.calls import Calls
from epcheck.api.target.copies import InsertedCopies
from epcheck.api.target.isolation import Isolation
from epcheck.api.target.latency import Speed
from epcheck.api.target.numbers import Numbers
from epcheck.api.target.outputs import Outputs


class Target(Numbers, InsertedCopies, Builds, Caches, Outputs, Isolation, Speed, Calls):
    """One provider, for the length of one test.

    A method that takes a model runs it on `feeds`, one mapping a run, or on generated inputs with
    the given sizes (`N=[4, 8]`). With neither, it takes the model's stored data sets, the run's
    `--dim`, or default sizes.
    """
