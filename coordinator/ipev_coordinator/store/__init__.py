"""The coordinator's database: who has joined, and every signed document."""
