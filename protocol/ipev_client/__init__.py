"""The coordinator's client, which sites and leads share."""
