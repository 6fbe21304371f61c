"""What is particular to SerenityOS."""
