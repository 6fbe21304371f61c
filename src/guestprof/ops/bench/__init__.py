"""The operations of the `bench` verbs: one function for each, in the module of its subject."""
