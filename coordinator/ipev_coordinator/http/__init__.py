"""The API, and how callers and browsers prove who they are."""
