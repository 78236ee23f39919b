"""The calls that `subzarr` offers. The command line is a thin layer over them."""
