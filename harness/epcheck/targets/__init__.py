"""Finds out which targets open on this machine, and keeps their workers."""
