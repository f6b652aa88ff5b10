"""A site's patient rows as arrays: people, features, splits and counts."""
