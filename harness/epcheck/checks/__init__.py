"""The checks, one folder each, and what they share. `registry.py` says what a folder holds."""
