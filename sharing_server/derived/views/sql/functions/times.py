"""Functions of dates and timestamps. The session's time zone is UTC."""

import re
from functools import partial
from zoneinfo import available_timezones

from sharing_server.derived.views.sql.casts import cast, implicitly
from sharing_server.derived.views.sql.functions.signatures import Function, templated
from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.string_casts import within_four_digit_years
from sharing_server.derived.views.sql.terms import Term, failure, string_sql, typed
from sharing_server.derived.views.sql.types import (
    DATE,
    INTEGER,
    LONG,
    STRING,
    TIMESTAMP,
    TIMESTAMP_NTZ,
    decimal,
)

_MONTHS = {"year": 12, "month": 1}
_DAYS = {"week": 7, "day": 1}
_MICROSECONDS = {"hour": 3_600_000_000, "minute": 60_000_000, "second": 1_000_000}
_DATE_UNITS = {
    **dict.fromkeys(("year", "yyyy", "yy"), "year"),
    **dict.fromkeys(("month", "mon", "mm"), "month"),
    "quarter": "quarter",
    "week": "week",
}
_TIME_UNITS = {**_DATE_UNITS, "day": "day", "dd": "day", **{unit: unit for unit in _MICROSECONDS}}
_FORMATS = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "M": "%-m",
    "dd": "%d",
    "d": "%-d",
    "EEEE": "%A",
    "EEE": "%a",
    "E": "%a",
    "a": "%p",
    "HH": "%H",
    "H": "%-H",
    "hh": "%I",
    "mm": "%M",
    "ss": "%S",
    "SSS": "%g",
    "SSSSSS": "%f",
}
_OFFSET = re.compile(r"([+-])(0\d|1[0-7]):([0-5]\d)")


def shifted(time: Term, count: int, unit: str) -> Term:
    """Adds an interval to a date or a timestamp."""
    if not time.type.is_time:
        raise Refusal(f"an interval is added to a date or a timestamp, and not to {time.type}")
    if unit in _MONTHS:
        return typed(f"{time} + to_months({count * _MONTHS[unit]})", time.type)
    if unit in _DAYS:
        return typed(f"{time} + to_days({count * _DAYS[unit]})", time.type)
    if unit not in _MICROSECONDS:
        raise Refusal(
            "a view's intervals are of years, months, weeks, days, hours, minutes or seconds"
        )
    time = cast(time, TIMESTAMP) if time.type == DATE else time
    return typed(f"{time} + to_microseconds({count * _MICROSECONDS[unit]})", time.type)


def extract(field: str, time: Term) -> Term:
    """Translates EXTRACT and `date_part`."""
    if not time.type.is_time:
        raise Refusal(f"a date or a timestamp is needed here, and not {time.type}; add a CAST")
    if (field := field.lower()) == "second":
        micros = f"CAST(microsecond({cast(time, TIMESTAMP)}) AS DECIMAL(8,0))"
        return typed(f"{micros} * 0.000001", decimal(8, 6))
    name = {"week": "weekofyear", "dow": "dayofweek", "doy": "dayofyear"}.get(field, field)
    if name not in _FIELDS or field in ("weekday", "weekofyear", "dayofyear", "dayofmonth"):
        raise Refusal(
            "a view extracts YEAR, QUARTER, MONTH, WEEK, DAY, DOW, DOY, HOUR, MINUTE or SECOND"
        )
    return _FIELDS[name](time)


def _unit(term: Term, units: dict[str, str]) -> str:
    if (unit := units.get(term.constant_text("the unit").lower())) is None:
        raise Refusal(f"the unit must be one of {', '.join(dict.fromkeys(units.values()))}")
    return unit


def _trunc(day: Term, unit: Term) -> Term:
    return typed(f"date_trunc('{_unit(unit, _DATE_UNITS)}', {implicitly(day, DATE)})", DATE)


def _date_trunc(unit: Term, time: Term) -> Term:
    sql = f"date_trunc('{_unit(unit, _TIME_UNITS)}', {implicitly(time, TIMESTAMP)})"
    return typed(sql, TIMESTAMP)


def _date_format(time: Term, pattern: Term) -> Term:
    def translated(found: re.Match[str]) -> str:
        if found[1]:
            return found[1].replace("%", "%%")
        if found[0] not in _FORMATS:
            raise Refusal(f"a view's formats have {', '.join(_FORMATS)}, and not {found[0]}")
        return _FORMATS[found[0]]

    special = r"'([^']+)'(?!')|([A-Za-z])\2*|['\[\]{}#%]"
    written = re.sub(special, translated, pattern.constant_text("the format"))
    time = implicitly(time, TIMESTAMP)
    return Term(within_four_digit_years(time, f"strftime({time}, {string_sql(written)})"), STRING)


def _offset_at(instant: str, zone: Term) -> str:
    """Writes by how much a zone's clocks are ahead of UTC at an instant, in microseconds."""
    name = zone.constant_text("the time zone")
    if found := _OFFSET.fullmatch(name):
        return f"({found[1]}{(int(found[2]) * 60 + int(found[3])) * _MICROSECONDS['minute']})"
    if name != "UTC" and ("/" not in name or name not in available_timezones()):
        raise Refusal("write a time zone as 'Europe/Berlin', 'UTC' or '+01:00'")
    local = f"timezone('{name}', timezone('UTC', {instant}))"
    # Java and ICU are built from different editions of the zones' earlier history.
    too_early = failure("a view cannot convert a time before 1970 to or from a named time zone")
    offset = f"epoch_us({local}) - epoch_us({instant})"
    return f"(CASE WHEN {instant} < TIMESTAMP '1969-12-30' THEN {too_early} ELSE {offset} END)"


def _from_utc(time: Term, zone: Term) -> Term:
    time = implicitly(time, TIMESTAMP)
    return typed(f"{time} + to_microseconds({_offset_at(time.sql, zone)})", TIMESTAMP)


def _to_utc(time: Term, zone: Term) -> Term:
    """Reads a local time. If clocks skip or repeat it, Java takes the offset from before that."""
    time = implicitly(time, TIMESTAMP)
    before, after = (_offset_at(f"({time} {sign} INTERVAL 1 DAY)", zone) for sign in "-+")
    early, late = (f"({time} - to_microseconds({offset}))" for offset in (before, after))
    is_late = f"{_offset_at(early, zone)} <> {before} AND {_offset_at(late, zone)} = {after}"
    return typed(f"CASE WHEN {is_late} THEN {late} ELSE {early} END", TIMESTAMP)


def _convert_timezone(source: Term, target: Term, time: Term) -> Term:
    return cast(_from_utc(_to_utc(time, source), target), TIMESTAMP_NTZ)


def _add_days(sign: str, day: Term, count: Term) -> Term:
    if count.type == LONG:
        raise Refusal("a number of days is an int; add a CAST")
    return Term(f"({implicitly(day, DATE)} {sign} {implicitly(count, INTEGER)})", DATE)


_FIELDS: dict[str, Function] = {
    **{
        name: templated(f"{name}({{0}})", INTEGER, DATE)
        for name in ("year", "quarter", "month", "day", "dayofmonth", "dayofyear", "weekofyear")
    },
    **{name: templated(f"{name}({{0}})", INTEGER, TIMESTAMP) for name in _MICROSECONDS},
    "dayofweek": templated("dayofweek({0}) + 1", INTEGER, DATE),
    "weekday": templated("isodow({0}) - 1", INTEGER, DATE),
}

FUNCTIONS: dict[str, Function] = {
    **_FIELDS,
    "add_months": templated("{0} + to_months({1})", DATE, DATE, INTEGER),
    "convert_timezone": _convert_timezone,
    "date_add": partial(_add_days, "+"),
    "date_format": _date_format,
    "date_part": lambda field, time: extract(field.constant_text("the field"), time),
    "date_sub": partial(_add_days, "-"),
    "date_trunc": _date_trunc,
    "datediff": templated("{0} - {1}", INTEGER, DATE, DATE),
    "from_utc_timestamp": _from_utc,
    "last_day": templated("last_day({0})", DATE, DATE),
    "make_date": templated("make_date({0}, {1}, {2})", DATE, INTEGER, INTEGER, INTEGER),
    "timestamp_micros": templated("make_timestamp({0})", TIMESTAMP, LONG),
    "timestamp_millis": templated("make_timestamp({0} * 1000)", TIMESTAMP, LONG),
    "timestamp_seconds": templated("make_timestamp({0} * 1000000)", TIMESTAMP, LONG),
    "to_date": lambda value: cast(value, DATE),
    "to_timestamp": lambda value: cast(value, TIMESTAMP),
    "to_utc_timestamp": _to_utc,
    "trunc": _trunc,
    "unix_micros": templated("epoch_us({0})", LONG, TIMESTAMP),
    "unix_seconds": lambda time: cast(implicitly(time, TIMESTAMP), LONG),
}
