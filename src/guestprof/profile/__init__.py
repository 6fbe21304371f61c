"""The model of a profile, and the recording file that stores it."""
