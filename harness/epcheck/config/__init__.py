"""The settings of a run, from its flags and its configuration file."""
