"""How signed documents travel: in API messages, or in carried files."""
