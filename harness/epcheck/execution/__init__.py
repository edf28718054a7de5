"""Runs one model in a target's worker, and records what happened."""
