"""Explains a model's failure by running it again.

`blame` says whose fault the failure is. `locate` and `shrink` reduce the model to the nodes that
matter. `save_failure` writes the files of a bug report. All run models through a `Rerunner`.
"""
