"""What a case works with: a target, a model, a throwaway worker.

A name with an underscore is shared inside this package, and is hidden from cases.
"""
