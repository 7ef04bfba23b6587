"""Biased representations: tasks, networks, training, probes, interventions and plots."""
