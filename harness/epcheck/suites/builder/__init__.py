"""Builds valid ONNX graphs, and the inputs to run them on, from a seed.

One node is made in these steps:

1. `schemas` reads what ONNX allows for the operator at an opset.
2. The operator's recipe, in `recipes`, asks a `choices.NodeChoices` for shapes and attributes.
3. `nodes` fits the recipe's result to the schema, and has `values` fill the operands.
4. `graph.GraphBuilder` collects the nodes, with the feeds of each run.

Users' baselines rely on a case id always giving the same model. The names of choices, the order of
options and the order of random draws all decide the model, so none of them may change.
"""
