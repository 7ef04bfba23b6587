"""What the activations of your own model hold."""
