"""What each site should do next, and what counts as done."""
