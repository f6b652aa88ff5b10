"""A whole network on one machine: the real coordinator on loopback, and a process for each site."""
