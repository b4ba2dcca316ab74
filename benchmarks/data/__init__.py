"""Generated data in which a known structure is planted."""
