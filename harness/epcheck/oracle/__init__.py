"""Works out what a model's outputs should be, and how far from that a provider may be.

`answers.Oracle` is the entry point. It has `engine/` evaluate the model, and returns an
`ExpectedOutput` for each output. `compare.compare` holds a provider's output against one.
"""
