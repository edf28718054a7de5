"""Reads a run's settings from its flags and its configuration file."""
