"""The recipes: for each operator of the edge suite, a function that makes a valid node.

An ONNX schema lists an operator's inputs, types and attributes, but not how their shapes and values
must fit together. A recipe adds that. Importing a module here registers its recipes in `RECIPES`.

    @recipe("CumSum", "general")
    def cumulative_sum(d: NodeChoices) -> Call:
        shape = d.shape(min_rank=1)
        return Call(RandomOperand(shape), axis=d.axis(shape))

- `@recipe` names the operators, and the `Category` that decides which values they get.
- `d` draws every choice from the case's seed. `d.pick(name, options)` takes one option, and
  `d.flip(name)` a bool. `d.size`, `d.shape` and `d.axis` also follow the case's kind of shapes.
  `d.op`, `d.opset` and `d.dtype` say what is being generated.
- `RandomOperand(shape, constrain)` is a tensor that is filled later, for each run. `constrain` maps
  its values to valid ones, and `ordinary=True` spares it NaN and other extreme values.
  `constant=True` makes it an initializer in most cases.
- `Call` holds the node's arguments. A list or array is an operand with exactly those values.

A choice's name is part of its seed, and the corners override choices by name. Renaming a choice, or
reordering its options, changes the models of the case ids in users' baselines.
"""

from epcheck.suites.builder.recipes import (  # noqa: F401
    contrib,
    elementwise,
    indexing,
    layers,
    movement,
    quantized,
    rare,
    reductions,
    sampling,
    windows,
)
from epcheck.suites.builder.recipes.registry import RECIPES, Call, Recipe

__all__ = ["RECIPES", "Call", "Recipe"]
