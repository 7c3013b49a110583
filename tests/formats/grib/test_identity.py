"""Two GRIB fields are one variable only if they differ in nothing but labels and what is known to be harmless."""

import datetime as dt
import random
import re

import eccodes
import numpy as np
import pytest

import virtualref as vr
from tests.support import grib
from tests.support.grib import T2M, TP, T, U, member, message, noise, parameter, surface, window, write
from virtualref.formats.format import ScanOptions
from virtualref.formats.scan import scan_file
from virtualref.storage import Storage

EDITION_1 = "regular_ll_sfc_grib1"
# These are lists of their own, so that a key which the code comes to pass over by mistake fails the tests.
is_harmless = re.compile(
    "backgroundProcess|.*eneratingProcessIdentifier|inputProcessIdentifier|.*AfterDataCutoff|.*OfModelVersion"
    "|numberOfForecastsInEnsemble|totalNumberOf(ForecastProbabilities|Clusters|Iterations)|typeOfEnsembleForecast"
    "|numberOfMissingInStatisticalProcess|wallClock.*|N[HL]|numberOfCluster(High|Low)Resolution"
    "|scale.*Of(StandardDeviation|DistanceFromEnsembleMean)|.*OfForecastsUsedInLocalTime|.*OfForecastUsedInLocalTime"
    "|marsClass|experimentVersionNumber|(system|method|leg)Number|legBase.*|referenceDate|climateDate.*"
    "|verifyingMonth|forecastMonth|.*4DvarWindow|oceanAtmosphereCoupling"
).fullmatch
is_label = re.compile(
    "perturbationNumber|number|forecastTime|lengthOfTimeRange|.*OfEndOfOverallTimeInterval|wave.*Number"
).fullmatch
# The layout; and keys that count only beside others, which the pairs below try.
is_passed_over = re.compile(
    r"section\dLength|NV|productDefinitionTemplateNumber|indicatorOfUnit.*|scale.*SecondFixedSurface|timeIncrement"
    "|forecastProbabilityNumber|scale.*(Lower|Upper)Limit|numberOfWave(Directions|Frequencies)|mars(Type|Stream)"
    "|(localDefinition|grib2LocalSection)Number|scaledValuesOfWave.*|(?i:.*padding.*)|spare.*|reserved.*"
    "|numberOfForecastsInTheCluster|ensembleForecastNumbers|numberOfTimeRanges"
).fullmatch


def changed(data, **keys):
    handle = eccodes.codes_new_from_message(data)
    try:
        for key, value in keys.items():
            eccodes.codes_set(handle, key, value)
        return eccodes.codes_get_message(handle)
    finally:
        eccodes.codes_release(handle)


def integer_keys(data, first, last):
    """Return the value of each integer that ecCodes finds from one key up to another."""
    handle = eccodes.codes_new_from_message(data)
    start, stop = (eccodes.codes_get_offset(handle, key) for key in (first, last))
    iterator = eccodes.codes_keys_iterator_new(handle)
    eccodes.codes_skip_computed(iterator)
    values = {}
    while eccodes.codes_keys_iterator_next(iterator):
        key = eccodes.codes_keys_iterator_get_name(iterator)
        if not start <= eccodes.codes_get_offset(handle, key) < stop or is_passed_over(key):
            continue
        if eccodes.codes_get_size(handle, key) == 1 and eccodes.codes_get_native_type(handle, key) is not bytes:
            values[key] = eccodes.codes_get(handle, key, int)
    eccodes.codes_keys_iterator_delete(iterator)
    eccodes.codes_release(handle)
    return values


def other_value(key, value):
    chosen = {"typeOfGeneratingProcess": 9, "typeOfFirstFixedSurface": 102, "typeOfSecondFixedSurface": 103}
    return chosen.get(key, 1 if value != 1 else 3)


def on_day(data, day):
    """Set the day without ecCodes, which would take longer than the scan."""
    at = 22 if data[7] == 1 else 31
    return data[:at] + bytes([day]) + data[at + 1 :]


def check_keys(path, data, values, keys):
    """Put a message and a copy for each changed key on days of their own, and see which join the original."""
    made = [data, *(changed(data, **{key: other_value(key, values[key])}) for key in keys)]
    write(path, *(on_day(one, day) for day, one in enumerate(made, 1)))
    arrays = scan_file(str(path), Storage(), ScanOptions()).arrays.values()
    (starts,) = (array.table.offset for array in arrays if array.keys and 0 in array.table.offset)
    joined = [key for key, start in zip(keys, np.cumsum(list(map(len, made))), strict=False) if start in starts]
    assert joined == [key for key in keys if is_harmless(key) or is_label(key)]


def product_templates():
    """Yield a message of each product template that ecCodes has for fields on a map."""
    plain = message(noise(0), T | surface(103, 80))
    for number in range(254):
        try:
            data = changed(plain, productDefinitionTemplateNumber=number)
        except eccodes.CodesInternalError:
            continue
        yield data


def test_one_key_at_a_time_in_each_product_template(tmp_path):
    """Each key is changed in the first template that has it, and in each other template one key by chance."""
    chance = random.Random(0)
    seen = set()
    templates = 0
    for data in product_templates():
        values = integer_keys(data, "section4Length", "section5Length")
        keys = sorted(values.keys() - seen) or [chance.choice(sorted(values))]
        check_keys(tmp_path / "a.grib2", data, values, keys)
        seen.update(values)
        templates += 1
    assert templates > 100 and {"statisticalProcess", "sourceSinkChemicalPhysicalProcess"} <= seen


@pytest.mark.parametrize(
    ("sample", "first", "last", "definitions"),
    [
        (EDITION_1, "localDefinitionNumber", "section2Length", (1, 3, 15, 16, 20, 24, 26, 30, 36)),
        ("GRIB2", "section2Length", "section3Length", (1, 14, 15, 20, 25, 30, 36)),
    ],
)
def test_one_key_at_a_time_in_local_sections(tmp_path, sample, first, last, definitions):
    seen = set()
    for number in definitions:
        data = message(noise(0), sample=sample, setLocalDefinition=1, localDefinitionNumber=number)
        values = integer_keys(data, first, last)
        check_keys(tmp_path / "a.grib", data, values, sorted(values.keys() - seen))
        seen.update(values)
        assert list(vr.scan(write(tmp_path / "a.grib", data)).to_xarray()) in (["t2m"], ["t_surface"])


def with_local_section(data, local):
    """Put in bytes for which ecCodes may have no keys."""
    if data[7] == 2:
        sections = grib.sections_of(data) | {2: (5 + len(local)).to_bytes(4) + b"\2" + local}
        return grib.assembled(data, [sections[number] for number in sorted(sections)])
    section = (40 + len(local)).to_bytes(3) + data[11:36] + bytes(12) + local
    rest = section + data[8 + int.from_bytes(data[8:11]) :]
    return b"GRIB" + (8 + len(rest)).to_bytes(3) + b"\1" + rest


def field(*keys, local=None, **more):
    data = message(noise(0), *keys, **more)
    return data if local is None else with_local_section(data, local)


def old_field(**keys):
    return field(sample=EDITION_1, **keys)


def of_centre(centre, local=None, **keys):
    plain = {"deleteLocalDefinition": 1, "centre": centre, "table2Version": 2, "indicatorOfParameter": 11}
    return field(plain, sample=EDITION_1, local=local, **keys)


def of_dwd(minute, information=0):
    created = (2024).to_bytes(2) + bytes([1, 1, 3, minute, 0])
    return field(T2M, centre=78, local=b"\0\xfe\0" + created + bytes(8) + bytes([1, information]))


def of_met_office(day, stash):
    words = np.zeros(45, ">i4")
    words[[2, 41]] = day, stash
    return of_centre(74, words.tobytes())


MEAN = T2M | window(0, 24, 0)
LAYER = {"typeOfSecondFixedSurface": 103, "scaleFactorOfSecondFixedSurface": 0, "scaledValueOfSecondFixedSurface": 900}
SULPHUR = parameter(20, 2) | {"tablesVersion": 30, "constituentType": 8}
SPATIAL = T2M | {"productDefinitionTemplateNumber": 15}
MONTHLY = {"timeRangeIndicator": 123, "P1": 0}
ROTATED = {"gridType": "rotated_ll"}
ALONG = {"resolutionAndComponentFlags": 56}
STRESS = {"paramId": 180, "centre": 98}


def chemical(template, **keys):
    return field({"productDefinitionTemplateNumber": template}, SULPHUR, **keys)


def ending(*date):
    units = ("year", "month", "day", "hour")
    return {f"{unit}OfEndOfOverallTimeInterval": value for unit, value in zip(units, date, strict=True)}


def mean_of_means(*hours):
    """Make a mean of January that has a time range of each length, the outermost first."""
    data = field(MEAN, ending(2024, 2, 1, 0))
    sections = grib.sections_of(data)
    body = sections[4][4:41] + bytes([len(hours), 0, 0, 0, 0])
    body += b"".join(bytes([0, 2, 1]) + length.to_bytes(4) + b"\xff" + bytes(4) for length in hours)
    sections[4] = (4 + len(body)).to_bytes(4) + body
    return grib.assembled(data, sections.values())


def on_old_level(code, *values, number=11, **keys):
    level = dict(zip(("topLevel", "bottomLevel") if len(values) == 2 else ("level",), values, strict=True))
    return of_centre(7, indicatorOfParameter=number, indicatorOfTypeOfLevel=code, **level, **keys)


def on_level(code, decimals, *values):
    keys = {}
    for which, value in zip(("First", "Second"), values, strict=False):
        keys[f"typeOf{which}FixedSurface"] = code
        keys[f"scaleFactorOf{which}FixedSurface"] = decimals
        keys[f"scaledValueOf{which}FixedSurface"] = value
    return field(T, keys)


def of_ensemble(kind):
    return old_field(marsStream="enfo", marsType=kind)


def converted(data, **keys):
    return changed(data, edition=2, **keys)


def in_both_orientations(*keys):
    """Make a field along the grid and one along the compass, between which the version of the tables changes too."""
    return [field(*keys, ROTATED, ALONG, tablesVersion=4), field(*keys, ROTATED, tablesVersion=21)]


CURRENT = {"discipline": 10} | parameter(1, 2) | surface(1)
ECMWF_SOIL = {"paramId": 39, "indicatorOfTypeOfLevel": 112, "topLevel": 0, "bottomLevel": 7}
DIFFERENT = {
    "centimetres and metres": lambda: [on_old_level(112, 0, 10), on_level(106, 0, 0, 10)],
    "hectometres and metres": lambda: [on_old_level(106, 30, 0), on_level(103, 0, 30, 0)],
    "hectopascals and pascals": lambda: [on_old_level(115, 30), on_level(108, 0, 30)],
    "the bottom of a precise layer": lambda: [on_old_level(128, 110, bottom) for bottom in (100, 105)],
    "a current along the grid": lambda: in_both_orientations(CURRENT),
    "a local parameter along the grid": lambda: in_both_orientations(parameter(2, 253), surface(1)),
    "one in edition 1": lambda: [on_old_level(1, 0, number=147, **ROTATED, uvRelativeToGrid=n) for n in (0, 1)],
    "a converted mean and deviation": lambda: [converted(of_ensemble(kind)) for kind in ("em", "es")],
    "those of a species": lambda: [
        changed(chemical(40, sample="GRIB2", setLocalDefinition=1), marsType=kind, productDefinitionTemplateNumber=40)
        for kind in ("em", "es")
    ],
    "radar and a forecast": lambda: [field(T2M, typeOfProcessedData=code) for code in (7, 1)],
    "a probability and a forecast": lambda: [field(T2M, typeOfProcessedData=code) for code in (8, 1)],
    "an area's mean and maximum": lambda: [field(SPATIAL, statisticalProcess=code) for code in (0, 2)],
    "a source": lambda: [chemical(76, sourceSinkChemicalPhysicalProcess=7), chemical(40)],
    "channels": lambda: [old_field(localDefinitionNumber=24, marsType="ssd", channelNumber=n) for n in (5, 9)],
    "NCEP's members": lambda: [of_centre(7, bytes([1, 3, number, 1, 255]), subCentre=2) for number in (1, 2)],
    "twin members": lambda: [field(T2M, member(1), typeOfEnsembleForecast=code) for code in (2, 3)],
    "a layer": lambda: [field(U, surface(103, 10), LAYER), field(U, surface(103, 10))],
    "extremes": lambda: [old_field(P1=6, P2=12, timeRangeIndicator=code) for code in (118, 119)],
    "unknown local bytes": lambda: [field(T2M, local=local) for local in (b"\0\1sector A", b"\0\1sector B")],
    "the same in edition 1": lambda: [of_centre(99, local) for local in (b"A", b"B")],
    "DWD's further number": lambda: [of_dwd(0, 1), of_dwd(0, 2)],
    "the Met Office's code": lambda: [of_met_office(1, 3236), of_met_office(1, 24)],
    "a correction of bias": lambda: [field(T2M, typeOfGeneratingProcess=code) for code in (11, 4)],
    "sampling": lambda: [field(MEAN, indicatorOfUnitForTimeIncrement=1, timeIncrement=hours) for hours in (6, 24)],
    "inner ranges": lambda: [mean_of_means(744, 24), mean_of_means(744, 6)],
    "a day and a month": lambda: [old_field(**MONTHLY, P2=6, numberIncludedInAverage=count) for count in (4, 124)],
    "a stream of means": lambda: [old_field(marsStream=stream) for stream in ("moda", "oper")],
    "a type of means": lambda: [old_field(marsType=kind) for kind in ("fcmean", "fc")],
    "two centres": lambda: [field(T2M, centre=centre) for centre in (7, 54)],
    "the ground and sea level": lambda: [field(parameter(7, 6), surface(code)) for code in (101, 1)],
    "local parameters": lambda: [field(parameter(1, 253), surface(1), centre=centre) for centre in (7, 34)],
    "stress along the grid": lambda: [old_field(**STRESS, **ROTATED, **flags) for flags in (ALONG, {})],
}
ALIKE = {
    "soil in two editions": lambda: [on_old_level(112, 0, 10), on_level(106, 1, 0, 1)],
    "sigma in two editions": lambda: [on_old_level(107, 9950), on_level(104, 3, 995)],
    "vorticity in two editions": lambda: [on_old_level(117, 2000), on_level(109, 6, 2)],
    "theta in two editions": lambda: [on_old_level(114, 145, 175), on_level(107, 0, 330, 300)],
    "pressures in two precisions": lambda: [on_old_level(101, 90, 100), on_old_level(121, 200, 100)],
    "converted soil": lambda: [old_field(**ECMWF_SOIL), converted(old_field(**ECMWF_SOIL))],
    "a converted deviation": lambda: [of_ensemble("es"), converted(of_ensemble("es"))],
    "a deviation as a spread": lambda: [of_ensemble("es"), converted(of_ensemble("es"), derivedForecast=4)],
    "machine learning": lambda: [field(T2M, tablesVersion=33, typeOfProcessedData=code) for code in (1, 10)],
    "a scalar beside turned winds": lambda: in_both_orientations(T2M),
    "one that only the WMO names": lambda: in_both_orientations({"discipline": 10}, parameter(1, 1), surface(1)),
    "a new model": lambda: [
        field(T2M, generatingProcessIdentifier=n, backgroundProcess=n, tablesVersion=n, localTablesVersion=n % 2)
        for n in (4, 21)
    ],
    "a new edition": lambda: [old_field(), field(T2M, sample="GRIB2")],
    "rain in a new edition": lambda: [
        old_field(paramId=228, timeRangeIndicator=4, P2=6),
        field(window(0, 6), sample="GRIB2", paramId=228),
    ],
    "a larger ensemble": lambda: [
        field(T2M, member(1), numberOfForecastsInEnsemble=size, typeOfEnsembleForecast=kind)
        for size, kind in ((20, 3), (30, 6))
    ],
    "2 m in centimetres": lambda: [field(T, surface(103, 200), scaleFactorOfFirstFixedSurface=2), field(T2M)],
    "components": lambda: [old_field(localDefinitionNumber=25, componentIndex=n, marsStream="enda") for n in (1, 2)],
    "ERA5 and ERA5T": lambda: [old_field(experimentVersionNumber=text) for text in ("0001", "0005")],
    "a short run": lambda: [old_field(marsType="an"), old_field(marsType="fc", marsStream="scda")],
    "a new local definition": lambda: [old_field(), old_field(localDefinitionNumber=36, lengthOf4DvarWindow=12)],
    "a new time step": lambda: [field(MEAN, indicatorOfUnitForTimeIncrement=13, timeIncrement=n) for n in (450, 720)],
    "two months": lambda: [old_field(**MONTHLY, P2=6, numberIncludedInAverage=count) for count in (124, 112)],
    "DWD's time of creation": lambda: [of_dwd(5), of_dwd(6)],
    "the Met Office's dates": lambda: [of_met_office(1, 3236), of_met_office(2, 3236)],
}


def series(references):
    """Return for each variable the days on which it has values."""
    days = {}
    for name, variable in references.to_xarray().data_vars.items():
        has_values = variable.notnull().any(set(variable.dims) - {"time"})
        days[name] = variable["time"].dt.day[has_values].values.tolist()
    return days


def write_days(folder, *messages):
    return [write(folder / f"{day}.grib", on_day(data, day)) for day, data in enumerate(messages, 1)]


@pytest.mark.parametrize("pair", DIFFERENT)
def test_different_fields_stay_apart(tmp_path, pair):
    paths = write_days(tmp_path, *DIFFERENT[pair]())
    assert sorted(series(vr.combine(paths, dim=["time", "step"])).values()) == [[1], [2]]


@pytest.mark.parametrize("pair", ["a source", "unknown local bytes", "local parameters"])
def test_later_appends_keep_them_apart(tmp_path, pair):
    first, second = DIFFERENT[pair]()
    paths = write_days(tmp_path, first, second, second)
    paths.append(write(tmp_path / "both.grib", on_day(second, 4), on_day(first, 5)))
    catalog = vr.Catalog(tmp_path / "a.vref")
    catalog.append(paths[0], dim="time")
    catalog.append(paths[1])
    catalog.append([vr.scan(paths[2]), paths[3]])
    assert sorted(series(catalog.load()).values()) == [[1, 5], [2, 3, 4]]


def test_the_plainer_of_two_fields_keeps_their_name(tmp_path):
    observed = field(T2M, typeOfGeneratingProcess=8)
    ds = vr.scan(write(tmp_path / "a.grib", observed, field(T2M))).to_xarray()
    (other,) = set(ds.data_vars) - {"t2m"}
    assert re.fullmatch("t2m_[0-9a-f]{6}", other) and ds[other].GRIB_typeOfGeneratingProcess == 8


@pytest.mark.parametrize("pair", ALIKE)
def test_harmless_changes_do_not_split_a_feed(tmp_path, pair):
    paths = write_days(tmp_path, *ALIKE[pair]())
    (name,) = vr.scan(paths[0]).to_xarray().data_vars
    assert not re.search("_[0-9a-f]{6}$", name)
    dims = ["time", "step", "number"] if pair == "components" else ["time", "step"]
    assert series(vr.combine(paths, dim=dims)) == {name: [1, 2]}


@pytest.mark.parametrize(
    ("pair", "names"),
    [
        ("NCEP's members", ["t_surface_member1", "t_surface_member2"]),
        ("a converted mean and deviation", ["t2m_ensmean", "t2m_ensstd"]),
        ("centimetres and metres", ["t_depthBelowLandLayer_0_10"] * 2),
        ("twin members", ["t2m_negative", "t2m"]),
        ("a layer", ["u10_heightAboveGroundLayer_10_900", "u10"]),
        ("extremes", ["t2m_max", "t2m_min"]),
        ("a correction of bias", ["t2m_biascorrected", "t2m"]),
        ("a stream of means", ["t2m_moda", "t2m"]),
        ("a type of means", ["t2m_fcmean", "t2m"]),
    ],
)
def test_names_say_the_difference(tmp_path, pair, names):
    assert [name for path in write_days(tmp_path, *DIFFERENT[pair]()) for name in vr.scan(path).to_xarray()] == names


@pytest.mark.parametrize(
    ("make", "standard_name"),
    [
        (lambda: field(U, grib.pressure(500), ROTATED, ALONG), "x_wind"),
        (lambda: field(grib.V, grib.pressure(500), ROTATED, ALONG), "y_wind"),
        (lambda: field(U, grib.pressure(500), ROTATED), "eastward_wind"),
        (lambda: field(U, grib.pressure(500), ALONG), "eastward_wind"),
        (lambda: old_field(**STRESS, **ROTATED, resolutionAndComponentFlags=136), "surface_downward_x_stress"),
        (lambda: message(noise(0, 8192), sample="rotated_gg_pl_grib2", paramId=131, uvRelativeToGrid=1), "x_wind"),
    ],
)
def test_a_component_along_the_grid_is_not_called_eastward(tmp_path, make, standard_name):
    (variable,) = vr.scan(write(tmp_path / "a.grib", make())).to_xarray().data_vars.values()
    assert variable.standard_name == standard_name
    assert ("along the grid" in variable.long_name) == ("eastward" not in standard_name)


@pytest.mark.parametrize(
    ("make", "hours"),
    [
        (lambda: field(MEAN, ending(2024, 2, 1, 0), typeOfTimeIncrement=1, lengthOfTimeRange=744), (0, 744)),
        (lambda: mean_of_means(744, 24), (0, 744)),
        (lambda: mean_of_means(744, 24, 1), (0, 744)),
        (lambda: field(TP, window(24, 36), ending(2024, 1, 2, 0)), (12, 24)),  # as NDFD writes it
        (lambda: field(TP, window(6, 12), ending(0, 0, 0, 0)), (6, 12)),
        (lambda: changed(field(TP, window(6, 12), run=dt.datetime(2020, 1, 1)), dataDate=20240101), (6, 12)),
        (lambda: of_centre(7, timeRangeIndicator=6, P1=12, P2=6), (-12, -6)),
        (lambda: of_centre(7, timeRangeIndicator=7, P1=3, P2=3), (-3, 3)),
        (lambda: of_centre(7, timeRangeIndicator=4, unitOfTimeRange=254, P1=36, P2=180), (0.01, 0.05)),
    ],
)
def test_a_window_ends_where_its_message_says(tmp_path, make, hours):
    ds = vr.scan(write(tmp_path / "a.grib", make())).to_xarray()
    (variable,) = ds.data_vars.values()
    ends = [ds[variable.ancillary_variables].values, ds["valid_time"].values]
    assert tuple((ends - np.datetime64(grib.RUN)) / np.timedelta64(1, "h")) == hours


def test_a_window_whose_length_contradicts_its_ends_shows_those(tmp_path):
    path = write(tmp_path / "a.grib", field(TP, window(6, 12), ending(2024, 1, 3, 0)))
    result = vr.Catalog(tmp_path / "a.vref").append(path, dim="time")
    assert "windows of 'tp' have a stated length" in " ".join(result.notices)
    ds = vr.scan(path).to_xarray()
    assert ds["tp_start"] == np.datetime64("2024-01-01T06") and ds["valid_time"] == np.datetime64("2024-01-03")


@pytest.mark.parametrize(
    ("make", "run"),
    [
        (lambda: field(T2M, step=6), "2023-12-31T18"),
        (lambda: field(TP, window(3, 6), ending(2024, 1, 1, 0)), "2023-12-31T18"),
        (lambda: field(TP, window(3, 6)), "2024-01-01T00"),  # its stated end shows that the date is the run
    ],
)
def test_a_date_that_is_the_verifying_time_is_not_the_run(tmp_path, make, run):
    ds = vr.scan(write(tmp_path / "a.grib", changed(make(), significanceOfReferenceTime=2))).to_xarray()
    assert ds["time"] == np.datetime64(run) and ds["valid_time"] == np.datetime64(run) + np.timedelta64(6, "h")


def test_a_run_is_labelled_to_the_minute_as_by_eccodes(tmp_path):
    paths = [write(tmp_path / f"{minute}.grib", field(T2M, minute=minute, second=39)) for minute in (0, 2)]
    time = vr.combine(paths, dim="time").to_xarray()["time"]
    assert time.dt.strftime("%M:%S").values.tolist() == ["00:00", "02:00"]


def derived(code):
    return {"productDefinitionTemplateNumber": 2, "derivedForecast": code}


@pytest.mark.parametrize(
    ("make", "title", "units"),
    [
        (lambda: field(T, derived(0)), "", "K"),
        (lambda: field(T, derived(0), typeOfGeneratingProcess=5, typeOfProcessedData=8), "", "K"),
        (lambda: field(T, derived(4)), "Spread: ", "K"),
        (lambda: field(T, derived(10)), "Variance: ", None),
        (lambda: field(T, window(0, 6, 10)), "Standardized anomaly: ", None),
        (lambda: field(T, productDefinitionTemplateNumber=15, statisticalProcess=6), "Standard deviation: ", "K"),
        (lambda: field(T, typeOfGeneratingProcess=7), "Error: ", "K"),
        (lambda: field(T, typeOfGeneratingProcess=5), "Probability: ", None),
        (lambda: old_field(marsType="es", paramId=130), "Standard deviation: ", "K"),
        (lambda: of_centre(7, timeRangeIndicator=5, P2=6), "Difference: ", "K"),
    ],
)
def test_what_is_derived_from_a_temperature_is_not_called_one(tmp_path, make, title, units):
    (variable,) = vr.scan(write(tmp_path / "a.grib", make())).to_xarray().data_vars.values()
    assert variable.long_name == f"{title}Temperature"
    assert variable.attrs.get("standard_name") == (None if title else "air_temperature")
    assert variable.attrs.get("units") == units


def test_one_wavelength_in_two_spellings(tmp_path):
    optical = parameter(20, 102) | {"productDefinitionTemplateNumber": 48}
    spellings = [(9, 550), (8, 55), (8, 67)]
    made = [field(optical, scaleFactorOfFirstWavelength=at, scaledValueOfFirstWavelength=n) for at, n in spellings]
    assert sorted(series(vr.combine(write_days(tmp_path, *made), dim="time")).values()) == [[1, 2], [3]]


def test_an_unknown_product_template_is_refused(tmp_path):
    sections = grib.sections_of(data := field(T2M, step=6))
    sections[4] = sections[4][:7] + (250).to_bytes(2) + sections[4][9:]
    with pytest.raises(vr.ScanError, match=r"a\.grib.*(product template 250|ecCodes cannot read)"):
        vr.scan(write(tmp_path / "a.grib", grib.assembled(data, sections.values())))


def test_a_climatology_without_a_year(tmp_path):
    no_year = {"centuryOfReferenceTimeOfData": 255, "yearOfCentury": 255}
    days = [old_field(**no_year, month=month, day=day) for month, day in ((2, 29), (4, 255))]
    time = vr.scan(write(tmp_path / "a.grib", *days)).to_xarray()["time"]
    assert time.dt.strftime("%Y-%m-%d").values.tolist() == ["1680-02-29", "1680-04-01"]
    assert "climatology" in time.comment
