"""Running notebooks, sweeps, claims and saving figures. It knows no science."""
