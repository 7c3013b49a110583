"""One file under several URLs, and names as users really have them."""

import os
import tarfile

import pytest

import virtualref as vr
from tests.support.servers import FileServer, ftp_server
from tests.support.small import values, write

pytestmark = pytest.mark.usefixtures("here")


def test_a_file_on_http_counts_once_however_it_is_escaped(tmp_path):
    write("é 0.nc", [0]), write("é 1.nc", [1])
    with FileServer(tmp_path, indexes=True) as server:
        catalog, first = vr.Catalog("c.vref"), f"{server.url}/é 0.nc"
        catalog.append([first, f"{server.url}/%c3%a9%200.nc"], dim="time", label="index")
        assert catalog.append(f"{server.url}/*.nc").unchanged == [first]
        assert values(catalog) == [0, 1]
        catalog.drop(sources=f"{server.url}/é 1.nc")
        assert values(catalog) == [0]


def test_a_file_that_was_recorded_without_its_host():
    """As the globs of version 0.1 did, which worked if the options named the host."""
    write("0.nc", [0]), write("1.nc", [1])
    with ftp_server(".") as root:
        catalog = vr.Catalog("c.vref", storage_options={"host": "127.0.0.1", "port": int(root.rpartition(":")[2])})
        catalog.append("ftp:///*.nc", dim="time")
        catalog.drop(keep_last=1)
        write("2.nc", [2])
        assert catalog.append(f"{root}/*.nc").added == [f"{root}/2.nc"]
        assert values(catalog) == [1, 2]


def test_two_hosts_with_one_path_and_stamp_have_two_files():
    for day in (0, 1):
        os.mkdir(f"host{day}")
        os.utime(write(f"host{day}/a.nc", [day]), (1e9, 1e9))
    with ftp_server("host0") as first, ftp_server("host1") as other:
        assert values(vr.combine([f"{first}/a.nc", f"{other}/a.nc"], dim="time")) == [0, 1]


def test_a_name_on_ftp_that_is_not_utf8():
    write("a.nc", [0]), write("réadme.txt", [0])
    with ftp_server(".", encoding="latin-1") as root:
        with pytest.raises(vr.ScanError, match='"encoding", such as "latin-1"'):
            vr.combine(f"{root}/*.nc", dim="time")
        assert values(vr.combine(f"{root}/*.nc", dim="time", storage_options={"encoding": "latin-1"})) == [0]


def test_an_ftp_server_without_ranges():
    write("a.nc", [5])
    with ftp_server(".", without=["REST"]) as root:
        with pytest.raises(vr.ReadError, match="simplecache::"):
            values(vr.scan(f"{root}/a.nc"))
        assert values(vr.scan(f"simplecache::{root}/a.nc")) == [5]


def test_a_tar_file_of_the_working_directory_is_read_and_relocated(tmp_path):
    with tarfile.open("a.tar", "w") as archive:
        for day in (0, 1):
            archive.add(write(f"{day}.nc", [day]), f"./{day}.nc")
    catalog = vr.Catalog("c.vref")
    catalog.append("tar://*.nc::a.tar", dim="time")
    os.renames("a.tar", "moved/a.tar")
    assert values(catalog.load(remap={"a.tar": "moved/a.tar"})) == [0, 1]
    assert len(catalog.relocate(tmp_path, "moved").files) == 2
    assert values(catalog) == [0, 1]
