"""Makes valid inputs for a model, from its graph and from what the user gives."""
