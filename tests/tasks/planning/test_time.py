"""Slots for steps, dates in names, and choosing by date."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subzarr import InputError
from subzarr.layout.format import dates
from subzarr.tasks.planning.rhythms import extended
from subzarr.tasks.sources.dated_names import DatedNames


def steps(text):
    return dates.steps_of(np.array(text.split(), "M8[s]")).tolist()


@pytest.mark.parametrize(
    ("known", "slots"),
    [
        ("2024-01-01 2024-01-02 2024-01-05", "2024-01-03 2024-01-04"),
        ("2024-01-01T06 2024-01-01T18 2024-01-02T00", "2024-01-01T12"),
        ("2024-01-01 2024-02-01 2024-04-01", "2024-03-01"),
        ("2023-12-31 2024-01-31 2024-03-31", "2024-02-29"),
        ("2023-01-16T12 2023-02-15 2023-04-16", "2023-03-16T12"),
        ("2020-07-01 2021-07-01 2023-07-01", "2022-07-01"),
        ("2024-01-01 2024-01-11 2024-01-21 2024-02-01 2024-02-11", ""),
        ("2024-01-01 2024-01-04 2024-01-09 2024-01-20", ""),
    ],
)
def test_a_regular_series_keeps_a_slot_for_each_gap(known, slots):
    assert list(extended((), steps(known), dates.GREGORIAN)) == sorted(steps(f"{known} {slots}"))


@given(
    st.lists(st.integers(-900, 900), min_size=1, unique=True),
    st.integers(0, 9),
    st.sampled_from([3600, 86400]),
)
def test_an_axis_only_grows_at_its_end(counts, cut, unit):
    every = sorted(count * unit for count in counts)
    before = extended((), every[:cut], "noleap")
    after = extended(before, every[cut:], "noleap")
    assert after[: len(before)] == before and {*every} <= {*after} and (np.diff(after) > 0).all()


def test_a_date_far_astray_is_refused_quickly():
    with pytest.raises(InputError, match="9024-01-01 is past the limit"):
        extended((), steps("2024-01-01 2024-01-02 2024-01-03 9024-01-01"), dates.GREGORIAN)


@pytest.mark.parametrize(
    ("form", "name", "date"),
    [
        ("%Y.%m.%d", "/1999.01.01/chirps-v2.0.2024.03.05.tif", "2024-03-05"),
        ("%Y_%m_%d", "/a/rain_2024_3_5.TIF", "2024-03-05"),
        ("A%Y%j", "/a/MOD13.A2024065.h18v04.061.2024090123456.tif", "2024-03-05"),
        ("%Y%m%d", "/a/20240305120000-sst.tif", "2024-03-05"),
        ("%Y%m%dT%H", "/a/x_20240305T06.tif", "2024-03-05T06"),
        ("%Y/%m/%d", "/a/2024/03/05/rain.tif", "2024-03-05"),
        ("%b%Y", "/a/rain_MAR2024.tif", "2024-03-01"),
    ],
)
def test_dates_in_names(form, name, date):
    assert [DatedNames(form).step_of(name)] == steps(date)


@pytest.mark.parametrize(
    ("form", "name", "message"),
    [
        ("%Y%m%d", "/a_20240101_20240131.tif", "20240101 or 20240131"),
        ("%Y%m%d", "/a_20240231.tif", "no date of the form"),
        ("YYYYMMDD", "/a.tif", "a form with a year"),
    ],
)
def test_names_that_give_no_one_date(form, name, message):
    with pytest.raises(InputError, match=message):
        DatedNames(form).step_of(name)


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("2024-02", range(1, 3)),
        ("2024-01-31", 0),
        (np.datetime64("2024-02-01T12:00:00.000000000"), 2),
        (slice("2024-02-01T06", None), range(2, 4)),
        ("2024-01/2024-02-01", range(3)),
    ],
)
def test_choosing_steps(when, expected):
    axis = steps("2024-01-31 2024-02-01 2024-02-01T12 2024-03-01")
    assert dates.select(axis, dates.GREGORIAN, when) == expected
