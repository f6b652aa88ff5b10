"""CDM tables as they arrive on disk: where they are, how they are laid out and spelled."""
