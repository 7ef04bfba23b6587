"""The bias paper: tasks, networks, training, interventions and plots."""
