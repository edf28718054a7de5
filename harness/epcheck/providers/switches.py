"""Respells boolean options for providers that take only "1" and "0"."""

from epcheck.records.messages import Options


def with_digits(options: Options) -> Options:
    """The options, with "true" as "1" and "false" as "0". TOML's booleans arrive as words."""
    digits = {"true": "1", "false": "0"}
    return {key: digits.get(value.lower(), value) for key, value in options.items()}
