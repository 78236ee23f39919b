"""Reading a store: by cell, by area, and at coarser levels."""
