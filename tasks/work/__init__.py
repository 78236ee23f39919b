"""One column's worth of work. Each kind is a small value that can be sent to any worker."""
