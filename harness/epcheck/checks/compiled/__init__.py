"""The check `compiled`: a model that was saved with EPContext nodes works in another process."""
