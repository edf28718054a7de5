"""Where cases come from: finding models, loading them, and making their inputs."""
