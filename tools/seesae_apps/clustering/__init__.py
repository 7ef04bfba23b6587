"""A tool: `SAEClustering`, its two recipes, its pictures and its saved format."""
