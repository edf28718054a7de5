"""The code that runs in worker processes, and the only code that imports onnxruntime.

It must work under a vendor's interpreter: Python 3.10, numpy and some onnxruntime, nothing more.
"""
