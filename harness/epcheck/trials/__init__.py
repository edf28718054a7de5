"""Puts a model through a target's worker and writes down what happened."""
