"""`rebuilds`: which engines does the provider build as shapes change, and does it cache them?"""
