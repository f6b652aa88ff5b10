"""What a site keeps on disk, other than patient rows."""
