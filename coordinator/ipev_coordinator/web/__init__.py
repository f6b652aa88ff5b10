"""The pages that a signed-in study lead sees. They load pandas only to show results."""
