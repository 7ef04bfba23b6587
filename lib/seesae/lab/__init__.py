"""What a notebook calls: sweep, figure, claim. It knows no science."""
