"""A recording from start to end: launching or attaching, sampling, and naming each sample."""
