"""Setting a coordinator up, serving it and checking on it."""
