"""Matrix Market and FROSTT files."""
