"""Formats a time for messages and reports."""


def duration(seconds: float) -> str:
    """Writes a time to three significant digits, in s, ms or µs."""
    if seconds >= 999.5:
        return f"{seconds:,.0f} s"
    if 0 < seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1000:.3g} ms" if 0 < seconds < 0.9995 else f"{seconds:.3g} s"
