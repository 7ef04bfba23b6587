"""Clustering points with an SAE: datasets, anchor embeddings, labels and plots."""
