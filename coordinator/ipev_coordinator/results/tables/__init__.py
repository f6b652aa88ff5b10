"""A study's verified releases as tables, and the words for them."""
