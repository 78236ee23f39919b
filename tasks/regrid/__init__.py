"""Pixels to cells. Nothing here knows of files or stores."""
