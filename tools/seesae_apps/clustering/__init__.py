"""A tool: `SAEClustering`, its three recipes, its pictures and its saved format."""
