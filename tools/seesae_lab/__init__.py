"""What a notebook calls, the command line and the paper. It knows no science."""
