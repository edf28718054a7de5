"""Explains a session's Memcpy nodes, and finds out what their prediction needs."""
