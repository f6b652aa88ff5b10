"""The mailbox between a study lead and the sites, and the results drawn from it."""
