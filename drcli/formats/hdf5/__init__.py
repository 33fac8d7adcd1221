"""HDF5 as its users see it: plain datasets, AnnData, 10x, OMX, netCDF-4 and MATLAB 7.3."""
