"""Tell which kind of HDF5 file this is, from its content."""

from drcli.formats.hdf5 import anndata, netcdf, tenx
from drcli.formats.hdf5.files import open_to_read
from drcli.formats.hdf5.matlab import Matlab73
from drcli.formats.hdf5.omx import Omx
from drcli.formats.hdf5.plain import Hdf5
from drcli.formats.source import Source, damage_reported


def open_archive(source: Source) -> Hdf5:
    with damage_reported(source.name, "HDF5 file"):
        file = open_to_read(source)
        if source.head().startswith(b"MATLAB"):
            return Matlab73(source, file)
        if "OMX_VERSION" in file.attrs:
            return Omx(source, file)
        if anndata.is_anndata(file):
            return anndata.AnnData(source, file)
        if source.suffix == ".nc" or netcdf.is_netcdf(file):
            return netcdf.NetCdf(source, file)
        return tenx.TenX(source, file) if tenx.matrix_keys(file) else Hdf5(source, file)
