"""The engines, each of which is one way to take samples of a guest."""
