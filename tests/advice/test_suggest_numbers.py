"""`suggest` cuts no number in a name in two, joins no two into one, and tells the data's date from the others."""

import itertools

import numpy as np
import pytest

import virtualref as vr
from tests.advice.test_suggest_labels import (
    ALL,
    at,
    dates,
    distinct_values,
    error_of_suggest,
    last_lossless_settings,
    save,
    save_all,
    suggested,
)
from tests.advice.test_suggest_names import moments, readings

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("here")]

ONE_READING = {  # the names in the order of their dates, and those
    "VNL_2022_c202303062300 VNL_2023_c202402081600": "2022-01-01 2023-01-01",
    "nlcd_2019_l48_20210604 nlcd_2021_l48_20230630": "2019-01-01 2021-01-01",
    "A20200012020008.L3m A20200092020016.L3m": "2020-01-01 2020-01-09",
    "1999120119991231/rain 1999123120000130/rain": "1999-12-01 1999-12-31",
    "sst_200101200131 sst_200201200229": "2020-01-01 2020-02-01",
    "s20200012020204_e20200012029110 s20200022020205_e20200022029110": "2020-01-01T20:20:20 2020-01-02T20:20:20",
    "a_2020101 a_2020102 a_2020103": "2020-04-10 2020-04-11 2020-04-12",
    "ice_20200101_12.5km ice_20200102_12.5km": "2020-01-01 2020-01-02",
    "r_20200101_06.4km r_20200101_12.4km": "2020-01-01T06 2020-01-01T12",
    "flxf2024010200.01.2024010100 flxf2024010300.01.2024010100": "2024-01-02 2024-01-03",
}


@pytest.mark.parametrize("names", ONE_READING)
def test_the_date_of_the_data(names):
    save_all(f"{name}.nc" for name in names.split())
    dataset = suggested().to_xarray()
    assert dates(dataset["time"]) == moments(ONE_READING[names])
    assert dataset["v"].values[:, 0].tolist() == list(range(len(names.split())))


HALF_MONTHS = " ".join(f"ndvi_19820{month}0{half}" for month in (1, 2, 3, 4) for half in (1, 2))
TWO_READINGS = {  # the names, and the last label of each reading
    "U2012_CLC2006 U2018_CLC2012": {"2018-01-01T00:00", "2012-01-01T00:00"},
    "lc_2001_20210604 lc_2004_20210605": {"2021-06-05T00:00", "2004-01-01T00:00"},
    "sst_20012010 sst_20112020": {"2020-11-20T00:00", "2011-01-01T00:00"},
    "d2020011 d2020012 d2020013 d2020021": {"2020-01-21T00:00", "2020021"},
    "ea2035 ea2036 ea2101": {"2101-01-01T00:00", "2101"},
    HALF_MONTHS: {"1982-04-02T00:00", "19820402"},
    "RZC200011200 RZC200011205": {"2000-04-21T05:00", "2020-01-01T12:05"},
    "a2000112 a2000118 a2000200": {"2000-07-18T00:00", "2020-01-02T00:00"},
    "z_20200101_00.50 z_20200101_01.00": {"2020-01-01T01:00", "2020-01-01T00:00"},
}


@pytest.mark.parametrize("names", TWO_READINGS)
def test_digits_with_two_readings(names):
    save_all(f"{name}.nc" for name in names.split())
    first_axes = [dataset[dataset["v"].dims[0]] for dataset in readings()]
    assert {str(axis.values[-1])[:16] for axis in first_axes} == TWO_READINGS[names]


NUMBERS = {
    "QC_00.50_{} QC_00.75_{} QC_01.00_{}": [0.5, 0.75, 1],
    "d_{}_1m d_{}_2.25m d_{}_10m": [1, 2.25, 10],
    "d_{}_10.5m d_{}_12.5m d_{}_20.5m": [10.5, 12.5, 20.5],
    "rcp2p6_{} rcp4p5_{} rcp8p5_{}": [2.6, 4.5, 8.5],
    "sst_{}_-4K sst_{}_-2K sst_{}_+2K": [-4, -2, 2],
}


@pytest.mark.parametrize("names", NUMBERS)
def test_a_number_is_read_whole(names):
    save_all(f"{name.format(20200101)}.nc" for name in names.split())
    dataset = suggested().to_xarray()
    assert dates(dataset["time"]) == [at(0)]
    assert dataset["member"].values.tolist() == NUMBERS[names]
    assert dataset["v"].values[0, :, 0].tolist() == list(range(len(NUMBERS[names])))


def test_two_counts_with_a_dot_between_them_stay_two():
    save_all(f"x_{first}.{second}_20200101.nc" for first, second in itertools.product((1, 2), (31, 32)))
    assert suggested().to_xarray()["v"].values[0, :, :, 0].tolist() == [[0, 1], [2, 3]]


def test_a_label_that_is_no_number_is_rejected():
    save("z_top.nc", 0)
    with pytest.raises(vr.CombineError, match="'top' is no number"):
        vr.combine(ALL, dim="level", label=r"number:z_(\w+)")


def test_a_date_that_the_name_calls_valid_is_no_run():
    save_all(f"smoke_valid2020010112_f{lead}.nc" for lead in (12, 24))
    references = suggested()
    assert dates(references.to_xarray()["valid_time"]) == [at(12)]
    assert references.to_xarray()["step"].values.tolist() == [12, 24]
    with pytest.raises(vr.VirtualRefError, match="valid_time"):
        references.forecast(lead="step", lead_unit="h")


def test_a_name_that_speaks_of_a_valid_time_elsewhere_has_two_readings():
    save_all(f"smoke_2020010112_valid_f{lead}.nc" for lead in (12, 24))
    assert {dataset["v"].dims[0] for dataset in readings()} == {"time", "valid_time"}


def test_scenes_that_were_each_processed_twice_after_equal_lags_are_no_pairs():
    save_all(f"MOD.A2020{day:03}.061.{made + day}123456.nc" for day in (1, 17) for made in (2020100, 2021200))
    assert "on_conflict" in str(error_of_suggest())


def test_a_run_in_the_folder_and_its_days_in_the_names():
    save_all(f"2020/01/0{run}/data.2020.010{run + lead}.nc" for run in (1, 2) for lead in (0, 1))
    dataset = suggested().to_xarray()
    assert dates(dataset["time"]) == [at(0), at(24)]
    assert (dataset["span"] / np.timedelta64(1, "D")).values.tolist() == [0, 1]
    assert dataset["v"].values[..., 0].tolist() == [[0, 1], [2, 3]]


def test_the_day_of_a_folder_is_never_offered_as_a_member():
    save_all(f"2020/01/0{run}/data_2020010{day}.nc" for run in (1, 2) for day in (5, 6))
    dataset = suggested(**last_lossless_settings(error_of_suggest())).to_xarray()
    assert dates(dataset["time"]) == [at(0), at(24)]
    assert distinct_values(dataset) == [0, 1, 2, 3]
