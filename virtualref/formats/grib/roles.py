"""The role of each byte in a field's product definition and local section.

A byte distinguishes two fields unless its key is listed here as a label or as harmless. ecCodes supplies the offset of
each key.
"""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class ByteRole(Enum):
    """What a part of a header is for, which decides whether it makes two fields different variables."""

    INCIDENTAL = auto()  # a date or a count that changes from field to field, and on which no name depends
    VERSION = auto()  # the date of a reforecast's model, which changes as often but distinguishes two makers
    STEP = auto()  # the forecast time
    WINDOW = auto()  # the length of a statistic's window
    MEMBER = auto()  # the number of an ensemble member
    PARAMETER = auto()  # the parameter, and in edition 1 the level too
    LEVEL = auto()  # the value of a level in edition 2
    HARMLESS = auto()  # it says only how the message is laid out
    MAKER = auto()  # who made it, and with which version. It matters only where two makers meet
    INTERPRETED = auto()  # other modules read it, and put it into the name, a label or the definition
    QUALIFIER = auto()  # it distinguishes fields, but ordinary ones have it too, so it does not show in the name
    PRODUCT = auto()  # it distinguishes fields and shows in the name. Keys that are not listed have this role


class HeaderPart(NamedTuple):
    """The bytes of a header that belong to one of ecCodes' keys, or that follow that key without having their own."""

    key: str
    start: int
    stop: int
    role: ByteRole
    is_local: bool  # whether the part is in a section whose layout the centre defines
    data: bytes  # with zeros in place of the incidental bytes of a local section that ecCodes has no keys for


class _Stretch(NamedTuple):
    """A range of a header's bytes that is to be split into parts."""

    start: int
    stop: int
    is_local: bool = False
    default_role: ByteRole = ByteRole.PRODUCT  # for the keys that are not listed


_CALENDAR = "(year|month|day|hour|minute|second|century)"
_KEYS = {
    ByteRole.INCIDENTAL: (
        f"{_CALENDAR}(OfCentury|OfReferenceTimeOfData|OfEndOfOverallTimeInterval|OfAnalysis|OfReference|OfForecast.*)?",
        ".*AfterDataCutoff|wallClockInitialTimeOfExecution.*",
        "numberOfMissingInStatisticalProcess|numberIncludedInAverage|numberMissingFromAveragesOrAccumulations",
        "numberOf(Forecasts|TimeIncrementsOfForecasts)UsedInLocalTime",
        # The rest are of local sections, or describe the members of a cluster.
        "local(Creation|Validity|Decode)Date.*|verifyingMonth|forecastMonth|indexing(Date|Time)|leg(Base.*|Number)",
        "climateDate(From|To)|base(Date|Time)EPS|dateOfForecastRun|coordinate1(Start|End)",
        "(date|typeOf|countOf).*Fields?Used|offsetTo.*|offsetTimeIncrementInHours|anoffset.*|isFillup",
        "numberOf(Forcasts|Analysis)|forecastSteps|analysisOffsets|(Date|Hour|Minute|Time_Range_.*)_E[234]|CLNOMA",
        "N[HL]|numberOfCluster(High|Low)Resolution|(operational|control)ForecastCluster|ensembleForecastNumbers",
        "numberOf(Forecasts|Members)In(The)?(Cluster|Tube)|(numberOfR|r)epresentativeMember|climatologicalRegime",
        "scale.*Of(StandardDeviation|DistanceFromEnsembleMean)|(Total|Local)_Number_Members.*",
    ),
    ByteRole.VERSION: (".*OfModelVersion|referenceDate",),
    ByteRole.STEP: ("forecastTime|P1|P2",),
    ByteRole.WINDOW: ("lengthOfTimeRange",),
    ByteRole.MEMBER: ("perturbationNumber|number|clusterNumber|tubeNumber",),
    ByteRole.PARAMETER: (
        "discipline|parameter(Category|Number)|indicatorOfParameter|level|(top|bottom|.*TypeOf)Level",
    ),
    ByteRole.LEVEL: ("scale.*FixedSurface",),
    ByteRole.HARMLESS: (
        # The layout of the message.
        "section[124]Length|numberOfSection|NV|gridDefinition|decimalScaleFactor|productDefinitionTemplateNumber",
        r"(extraL|grib2L|l|subL)ocal(Definition|Section)(Number|Length)\d?|.*LocalVersion|numberOfLocalDefinitions",
        "localFlag|INGRIB|INBITS|FMULT[EM]",
        # The versions of tables.
        "tablesVersion|localTablesVersion",
    ),
    ByteRole.MAKER: (
        # The centre, the model and its version. An analysis and a forecast are one series, and so are ERA5 and ERA5T.
        "centre|subCentre|backgroundProcess|(g|observationG)eneratingProcessIdentifier|inputProcessIdentifier",
        "productionStatusOfProcessedData|typeOfProcessedData|significanceOfReferenceTime",
        r"(thisM|m)arsClass\d?|(thisE|e)xperimentVersionNumber\d?|marsExperimentOffset|mars(Model|Domain)",
        "(system|method)Number|(lcwfvS|s)uiteName|dataOrigin|modelIdentifier|consensusCount|ccccIdentifiers",
        "dataset|generation|model|resolution|georef|oceanAtmosphereCoupling|lengthOf4DvarWindow",
        "(class|type|stream|experimentVersionNumber|originatingCentre|subcentre)OfAnalysis",
        "versionNumberOfExperimentalSuite|implementationDateOfModelCycle|.*ModelClimate|.*ClimateSamplingWindow",
        "local(HostIdentifier|NumberOfExperiment|VersionNumber)",
        # The size of an ensemble, or of another set that the field is one of.
        "numberOfForecastsInEnsemble|ensembleSize|totalInitialConditions|numberOfModels",
        "totalNumberOf(ForecastProbabilities|Clusters|Tubes|Iterations)",
    ),
    ByteRole.INTERPRETED: (
        "table2Version|typeOf(First|Second)FixedSurface|pv|nlev|numberOfVGridUsed|uuidOfVGrid",
        "unitOfTimeRange|timeRangeIndicator|indicatorOfUnit(OfTimeRange|For(ForecastTime|TimeRange|TimeIncrement))",
        "numberOfTimeRanges?|typeOfStatisticalProcessing|typeOfTimeIncrement|timeIncrement",
        r"typeOfGeneratingProcess|typeOfEnsembleForecast|forecastProbabilityNumber|(thisM|m)ars(Type|Stream)\d?",
        "(waveD|d)irectionNumber|(waveF|f)requencyNumber|numberOf(Wave)?(Directions|Frequencies)",
        "scaled(ValuesOfWave)?(Directions|Frequencies)",
    ),
    ByteRole.QUALIFIER: (
        "(?i:.*(padding|spare|reserved).*)|local[A-Z].*",
        "averagingPeriod|activity|experiment|realization|(direction|frequency)ScalingFactor|.*Wave(Direction|Freq).*",
        "freeFormData|numberOfBytesOfFreeFormatData|Extra_Data_FreeFormat_0_none",
    ),
}
_PATTERNS = {role: re.compile("|".join(patterns)) for role, patterns in _KEYS.items()}
# A listed key has at most four bytes, and bytes that follow it without a key distinguish fields. The keys below are
# longer, or are followed by a list that shares their role. ecCodes gives the offsets of only the last item of a list.
_LONGEST_KEY = 4
_is_long_key = re.compile(
    "section[124]Length|pv|uuidOfVGrid|scaled(ValuesOfWave)?(Directions|Frequencies)|ensembleForecastNumbers|CLNOMA"
    "|numberOfForecastsUsedInLocalTime|countOfICEFieldsUsed|forecastSteps|analysisOffsets|ccccIdentifiers|FMULT[EM]"
    "|numberOfForecastsIn(The)?(Cluster|Tube)|consensusCount|numberOfModels|georef|INGRIB|INBITS"
).fullmatch

_LOCAL_IN_EDITION_1 = 28  # the bytes of section 1 that precede the centre's own
_COSMO_CENTRES = (78, 80, 200, 215, 250)  # DWD and those that run its models
_COSMO_DEFINITIONS = (252, 253, 254)
_MET_OFFICE = 74
_MET_OFFICE_SECTION_1 = 220  # from octet 41, it has the 45 integers of a header of the Met Office's format PP
# The first and last of those integers, counted from 1, that are incidental. They hold: times, sizes and packing;
# experiment, address and level; version and another address.
_INCIDENTAL_PP_WORDS = ((1, 22), (28, 33), (38, 41))


def split_header(header: bytes, offsets: Mapping[str, int]) -> list[HeaderPart]:
    """Split the sections of a header that define the field's product into parts, and give each part its role.

    `offsets` has the byte offset of each of ecCodes' keys, in ascending order.
    """
    parts = []
    cleaned = bytearray(header)
    for start, stop in _find_incidental_local_bytes(header, offsets):
        parts.append(HeaderPart("", start, stop, ByteRole.INCIDENTAL, is_local=True, data=b""))
        cleaned[start:stop] = bytes(stop - start)
    for stretch in _find_stretches(header, offsets):
        parts.extend(_split_stretch(bytes(cleaned), stretch, offsets))
    return parts


def _split_stretch(header: bytes, stretch: _Stretch, offsets: Mapping[str, int]) -> Iterator[HeaderPart]:
    """Yield a part for each key in a stretch of a header, and for each run of bytes that no key accounts for."""
    starts = [(key, offset) for key, offset in offsets.items() if stretch.start <= offset < stretch.stop]
    if not starts or starts[0][1] > stretch.start:
        starts.insert(0, ("padding", stretch.start))
    stops = [offset for _, offset in starts[1:]] + [stretch.stop]
    for (key, start), stop in zip(starts, stops, strict=True):
        role = _look_up_role(key, stretch.is_local) or stretch.default_role
        is_distinguishing = role in (ByteRole.PRODUCT, ByteRole.QUALIFIER)
        key_stop = start + _LONGEST_KEY
        if stop > key_stop and not is_distinguishing and not _is_long_key(key):
            are_time_ranges = key == "numberOfMissingInStatisticalProcess"  # a statistic's ranges follow this key
            role_of_rest = ByteRole.INTERPRETED if are_time_ranges else ByteRole.QUALIFIER
            yield HeaderPart(key, key_stop, stop, role_of_rest, stretch.is_local, header[key_stop:stop])
            stop = key_stop
        yield HeaderPart(key, start, stop, role, stretch.is_local, header[start:stop])


@cache
def _look_up_role(key: str, is_local: bool) -> ByteRole | None:
    """Return the role that is listed for one of ecCodes' keys, or None if the key is not listed."""
    if is_local and key == "satelliteNumber":  # it ends a list of the sources of an analysis of sea ice
        return ByteRole.INCIDENTAL
    return next((role for role, pattern in _PATTERNS.items() if pattern.fullmatch(key)), None)


def _find_stretches(header: bytes, offsets: Mapping[str, int]) -> Iterator[_Stretch]:
    """Yield the stretches of a header that define the field's product. The grid's section is not among them."""
    if header[7] == 1:
        local_start = 8 + _LOCAL_IN_EDITION_1
        section_stop = 8 + int.from_bytes(header[8:11])
        yield _Stretch(8, local_start)
        if section_stop > local_start:
            yield _Stretch(local_start, section_stop, is_local=True)
        return
    yield _Stretch(6, 7)  # the discipline
    identification_stop = 16 + int.from_bytes(header[16:20])
    yield _Stretch(16, identification_stop, default_role=ByteRole.QUALIFIER)
    if "section2Length" in offsets:
        yield _Stretch(offsets["section2Length"], offsets["section3Length"], is_local=True)
    yield _Stretch(offsets["section4Length"], len(header))


def _find_incidental_local_bytes(header: bytes, offsets: Mapping[str, int]) -> list[tuple[int, int]]:
    """Return the byte ranges where a local section that ecCodes has no keys for holds dates, versions and the like."""
    if header[7] == 1:
        centre = header[12]
        section = header[8 : 8 + int.from_bytes(header[8:11])]
        if centre in _COSMO_CENTRES and len(section) >= 54 and section[40] in _COSMO_DEFINITIONS:
            return [(8 + 40, 8 + 46), (8 + 47, 8 + 54)]  # everything up to the version, but a second parameter number
        if centre == _MET_OFFICE and len(section) == _MET_OFFICE_SECTION_1 and "marsType" not in offsets:
            pp_start = 8 + 40
            return [(pp_start + 4 * (first - 1), pp_start + 4 * last) for first, last in _INCIDENTAL_PP_WORDS]
        return []
    centre = int.from_bytes(header[21:23])
    if centre in _COSMO_CENTRES and "section2Length" in offsets:
        start = offsets["section2Length"]
        section = header[start : offsets["section3Length"]]
        if len(section) >= 24 and int.from_bytes(section[5:7]) in _COSMO_DEFINITIONS:
            return [(start + 7, start + 24)]  # the host, the times of creation and of validity, and the experiment
    return []
