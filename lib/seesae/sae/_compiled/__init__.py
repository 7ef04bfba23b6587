"""Faster ways to do what `plain.py` does. Nothing here is needed to understand the SAE."""
