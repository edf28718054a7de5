"""`memcpy`: which copies between host and device does ONNX Runtime insert, and why?"""
