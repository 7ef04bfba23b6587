"""What runs notebooks: the command line, publishing, verifying and the paper."""
