"""H3: aperture-7 hexagons on the gnomonic planes of an icosahedron's faces."""
