"""The operators of the edge suite. Importing a module enters its recipes in the book."""

from epcheck.suites.builder.recipes import (  # noqa: F401
    elementwise,
    indexing,
    layers,
    movement,
    quantized,
    reductions,
    sampling,
    windows,
)
from epcheck.suites.builder.recipes.registry import RECIPES, Call, Recipe

__all__ = ["RECIPES", "Call", "Recipe"]
