"""Plain data that the layers share. Standard library only, as workers import it too."""
