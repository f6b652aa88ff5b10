"""Exact performance measures. Nothing here is fit to leave a site."""
