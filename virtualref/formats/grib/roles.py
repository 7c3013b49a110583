"""What each byte of a field's product definition and local section is for.

A byte tells two fields apart unless it is listed here as a label or as harmless. ecCodes says where each key lies.
"""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class ByteRole(Enum):
    INCIDENTAL = auto()  # a date or a count that changes from field to field, and on which no name depends
    VERSION = auto()  # the date of a reforecast's model, which changes as often but tells two makers apart
    STEP = auto()
    WINDOW = auto()
    MEMBER = auto()
    PARAMETER = auto()
    LEVEL = auto()
    HARMLESS = auto()  # how the field is laid out
    MAKER = auto()  # who made it, and with which version. It counts only where two makers meet
    INTERPRETED = auto()  # other modules read it, and put it into the name, a label or the definition
    QUALIFIER = auto()  # it counts, but ordinary fields have it too, so it does not show in a name by itself
    PRODUCT = auto()  # it counts, and shows in the name. That is the role of every key that is not listed


class HeaderPart(NamedTuple):
    """The bytes of a header that one key holds, or that follow it without a key."""

    key: str
    start: int
    stop: int
    role: ByteRole
    is_local: bool
    data: bytes  # with zeros where a centre's own layout has nothing that counts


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
# A listed key has at most four bytes, and what follows it without a key counts. These keys are longer, or head a list
# that shares their role. ecCodes gives the offsets of only the last item of a list.
_LONGEST_KEY = 4
_is_long = re.compile(
    "section[124]Length|pv|uuidOfVGrid|scaled(ValuesOfWave)?(Directions|Frequencies)|ensembleForecastNumbers|CLNOMA"
    "|numberOfForecastsUsedInLocalTime|countOfICEFieldsUsed|forecastSteps|analysisOffsets|ccccIdentifiers|FMULT[EM]"
    "|numberOfForecastsIn(The)?(Cluster|Tube)|consensusCount|numberOfModels|georef|INGRIB|INBITS"
).fullmatch

_LOCAL_IN_EDITION_1 = 28  # the bytes of section 1 that precede the centre's own
_COSMO_CENTRES = (78, 80, 200, 215, 250)  # DWD and those that run its models
_COSMO_DEFINITIONS = (252, 253, 254)
_MET_OFFICE = 74
_MET_OFFICE_SECTION_1 = 220  # from octet 41, it has the 45 integers of a header of the Met Office's format PP
# Of these integers, counted from 1: times, sizes and packing; experiment, address and level; version; address again.
_INCIDENTAL_PP_WORDS = ((1, 22), (28, 33), (38, 41))


def split_header(header: bytes, offsets: Mapping[str, int]) -> list[HeaderPart]:
    """Split the sections that define a field's product into parts. `offsets` are those of its keys, in order."""
    parts = []
    counted = bytearray(header)
    for start, stop in _incidental_local_bytes(header, offsets):
        parts.append(HeaderPart("", start, stop, ByteRole.INCIDENTAL, True, b""))
        counted[start:stop] = bytes(stop - start)
    for first, last, is_local, default in _stretches(header, offsets):
        starts = [(key, at) for key, at in offsets.items() if first <= at < last]
        if not starts or starts[0][1] > first:
            starts.insert(0, ("padding", first))
        stops = [at for _, at in starts[1:]] + [last]
        for (key, start), stop in zip(starts, stops, strict=True):
            role = _role_of(key, is_local) or default
            if stop - start > _LONGEST_KEY and role not in (ByteRole.PRODUCT, ByteRole.QUALIFIER) and not _is_long(key):
                rest = start + _LONGEST_KEY
                # The time ranges of a statistic follow this key.
                role_of_rest = (
                    ByteRole.INTERPRETED if key == "numberOfMissingInStatisticalProcess" else ByteRole.QUALIFIER
                )
                parts.append(HeaderPart(key, rest, stop, role_of_rest, is_local, bytes(counted[rest:stop])))
                stop = rest
            parts.append(HeaderPart(key, start, stop, role, is_local, bytes(counted[start:stop])))
    return parts


@cache
def _role_of(key: str, is_local: bool) -> ByteRole | None:
    if is_local and key == "satelliteNumber":  # it ends a list of the sources of an analysis of sea ice
        return ByteRole.INCIDENTAL
    return next((role for role, pattern in _PATTERNS.items() if pattern.fullmatch(key)), None)


def _stretches(header: bytes, offsets: Mapping[str, int]) -> Iterator[tuple[int, int, bool, ByteRole]]:
    """Yield each stretch to be split: its start, its stop, whether it is local, and the role of unlisted keys."""
    if header[7] == 1:
        local = 8 + _LOCAL_IN_EDITION_1
        yield 8, local, False, ByteRole.PRODUCT
        if (stop := 8 + int.from_bytes(header[8:11])) > local:
            yield local, stop, True, ByteRole.PRODUCT
        return
    yield 6, 7, False, ByteRole.PRODUCT  # the discipline
    yield 16, 16 + int.from_bytes(header[16:20]), False, ByteRole.QUALIFIER
    if "section2Length" in offsets:
        yield offsets["section2Length"], offsets["section3Length"], True, ByteRole.PRODUCT
    yield offsets["section4Length"], len(header), False, ByteRole.PRODUCT


def _incidental_local_bytes(header: bytes, offsets: Mapping[str, int]) -> list[tuple[int, int]]:
    """Return where a local section that ecCodes has no keys for holds dates, versions and the like."""
    if header[7] == 1:
        centre = header[12]
        section = header[8 : 8 + int.from_bytes(header[8:11])]
        if centre in _COSMO_CENTRES and len(section) >= 54 and section[40] in _COSMO_DEFINITIONS:
            return [(8 + 40, 8 + 46), (8 + 47, 8 + 54)]  # all up to the version, but for a second parameter number
        if centre == _MET_OFFICE and len(section) == _MET_OFFICE_SECTION_1 and "marsType" not in offsets:
            return [(8 + 40 + 4 * (first - 1), 8 + 40 + 4 * last) for first, last in _INCIDENTAL_PP_WORDS]
    elif int.from_bytes(header[21:23]) in _COSMO_CENTRES and "section2Length" in offsets:
        start = offsets["section2Length"]
        section = header[start : offsets["section3Length"]]
        if len(section) >= 24 and int.from_bytes(section[5:7]) in _COSMO_DEFINITIONS:
            return [(start + 7, start + 24)]  # the host, the times of creation and of validity, and the experiment
    return []
