"""Moves signed documents between a site and its coordinators."""
