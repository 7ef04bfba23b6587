"""The post: its datasets, the anchor embedding, labels and pictures."""
