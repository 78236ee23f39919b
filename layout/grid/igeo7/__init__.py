"""IGeo7: aperture-7 hexagons on the ISEA projection, with Z7 ids."""
