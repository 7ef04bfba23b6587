"""Seeing an SAE's latents on a text."""
