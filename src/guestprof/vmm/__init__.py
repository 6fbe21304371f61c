"""Virtual machine monitors: launching one, and reaching the guest that it runs."""
