"""Planning, and the work on each column, as plain functions; and their Prefect wrappers."""
