"""The conventions of ODIM_H5, the weather radars' format. Its files are scanned as HDF5, and these rules are added."""
