"""Compiled steps that do what `seesae.bias.training` does, for the MLP and the transformer."""
