"""Baseline files, which list known failures, accepted statuses and recorded passes."""
