"""The outputs of a comparison."""
