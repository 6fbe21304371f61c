"""Computing the figures and trees that the views of a profile show. `output` formats them."""
