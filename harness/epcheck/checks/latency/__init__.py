"""`latency`: how long does a run take?"""
