"""Renders a run's results for the terminal, the browser and other programs."""
