"""`parity`: are the provider's outputs right?"""
