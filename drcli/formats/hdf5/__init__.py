"""HDF5 as its users see it: plain datasets, AnnData, 10x, OMX and MATLAB 7.3."""
