"""Faster ways to take the steps of `training.py`. Nothing here is needed to understand them."""
