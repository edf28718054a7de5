"""What a case works with: a target, a model, a throwaway worker."""
