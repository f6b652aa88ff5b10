"""Everything that a site can release. What these schemas do not list cannot leave."""
