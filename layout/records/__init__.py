"""What flows keep inside a store: revisions, the index and the history."""
