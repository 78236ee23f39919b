"""What IGeo7 and H3 share: ids made of digits in base 7, and the pattern of their hexagons."""
