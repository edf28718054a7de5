"""Plain data that the layers share. It uses only the standard library, as workers import it too."""
