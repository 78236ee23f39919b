"""NetCDF, HDF5, Zarr and GRIB, and DataArrays, as sources."""
