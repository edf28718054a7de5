"""`--suite random`: seeded graphs of 5 to 30 nodes, made of the operators that a provider takes.

A case's id is `random/N`, or `random/seedS/N` under another seed than 0. The id and the provider's
operators decide the model, so each target has its own. One graph is made in these steps:

1. `probes` finds the operators that the provider takes, once for a run.
2. `plan` decides the graph's size, type and runs.
3. For each node, `growth` draws an operator, and a tensor of the graph so far.
4. `fitting` has the operator's recipe make a node for that tensor's shape.
5. `wiring` gives the node its other operands.
6. `tensors` computes the node's results. The node is kept only if they are well conditioned.
7. `bodies` puts some nodes in an If or a Loop.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from epcheck.loading.discover import Case
from epcheck.suites import seeded_cases

GRAPHS_PER_SEED = 300
_CASES_PER_SECOND = 20
_MAX_SEEDS = 200


def cases(options: Mapping[str, Any]) -> list[Case]:
    """Lists one seed's cases or, under `--random-time`, those of as many seeds as fill the time."""
    return seeded_cases("random", options, _cases_of_seed, _CASES_PER_SECOND, _MAX_SEEDS)


def _cases_of_seed(seed: int) -> list[Case]:
    prefix = f"random/seed{seed}/" if seed else "random/"
    ids = (f"{prefix}{number}" for number in range(GRAPHS_PER_SEED))
    return [Case(id_, Path(id_), shipped=True, suite="random", per_target=True) for id_ in ids]
