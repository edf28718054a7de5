"""Finds models and their stored data, and reads them from files."""
