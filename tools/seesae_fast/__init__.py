"""Compiled trainers, the rule for when they apply, and a cache. The library works without them."""
