"""What any other room may use: checks, tables, the cache, safe writing and the plot style."""
