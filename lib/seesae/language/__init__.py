"""Language models: text, a layer's activations, planted features and the floor."""
