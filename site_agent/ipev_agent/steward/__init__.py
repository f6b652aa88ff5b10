"""What a site's own staff read and decide."""
