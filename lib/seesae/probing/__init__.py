"""A tool: what the activations of your own model hold."""
