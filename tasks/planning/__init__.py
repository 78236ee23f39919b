"""What a store should hold, and which of its columns need work."""
