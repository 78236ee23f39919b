"""HEALPix: equal squares on twelve faces, in nested order."""
