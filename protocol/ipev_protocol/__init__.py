"""What the coordinator and the sites agree on. No network and no database."""
