"""What an experiment does to a run's traffic: rewrites of model requests, and faults."""
