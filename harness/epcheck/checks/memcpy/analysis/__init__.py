"""Explains and predicts a session's Memcpy nodes. `copy_analysis.py` is the entry point."""
