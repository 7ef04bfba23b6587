"""Compiled trainers that do what `seesae.sae.plain` does."""
