"""The `ipev` command."""
