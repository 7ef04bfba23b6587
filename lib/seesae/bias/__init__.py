"""The bias paper: tasks, networks, training and interventions."""
