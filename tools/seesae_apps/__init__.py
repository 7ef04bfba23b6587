"""Tools for your own data: the clusterer, probes, audits of SAEs, and tables."""
