"""Finding, describing and decoding source rasters."""
