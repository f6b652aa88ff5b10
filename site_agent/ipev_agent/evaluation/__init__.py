"""Exact measures of performance. They stay at the site until `disclosure` rounds them."""
