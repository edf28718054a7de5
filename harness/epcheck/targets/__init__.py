"""Finds out which targets can be opened on this machine, and keeps their workers."""
