"""From a profile to the figures and trees that the views show."""
