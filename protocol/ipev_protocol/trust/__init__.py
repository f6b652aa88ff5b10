"""Keys, signatures and invitations."""
