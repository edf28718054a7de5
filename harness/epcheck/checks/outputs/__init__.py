"""`outputs`: does the provider fill the caller's buffers, and touch nothing else?"""
