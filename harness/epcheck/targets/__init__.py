"""Which targets there are, which of them open, and why the others don't."""
