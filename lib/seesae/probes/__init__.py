"""How well a feature can be read from a representation, by one unit or by all."""
