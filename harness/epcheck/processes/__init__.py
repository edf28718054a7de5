"""Starts, watches and restarts worker processes."""
