"""Reading a guest's threads by following recipes, with no knowledge of any kernel or its types."""
