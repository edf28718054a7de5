"""The objects that the `target` and `throwaway` fixtures give to a test."""
