from decimal import Decimal

import ml_dtypes
import numpy as np
import pytest
from astropy import units

import anypad
from anypad.core.fills import cast_fill, fill_shape
from anypad.core.spec import AxisPad, PadSpec


def fill_of(value, dtype):
    """The kernel casts usual numbers itself, so this also asks the code that casts all others."""
    try:
        cast = cast_fill(value, np.dtype(dtype))
    except anypad.PadError:
        with pytest.raises(anypad.PadError):
            anypad.pad(np.zeros(1, dtype), (1, 0), value=value)
        raise
    fill = anypad.pad(np.zeros(1, dtype), (1, 0), value=value)[:1]
    assert repr(fill) == repr(cast.reshape(1))
    return fill


@pytest.mark.parametrize(
    ("value", "dtype", "want"),
    [
        (2**53 + 1, "int64", 2**53 + 1),
        (2**64 - 1, ">u8", 2**64 - 1),
        (2.0, "int32", 2),
        (Decimal(3), "int8", 3),
        (np.array([[2.0]], ml_dtypes.bfloat16), "int8", 2),
        (1, "bool", True),
        (0, "bool", False),
        (-128, "int8", -128),
        (65519.99, "float16", 65504),
        (464, ml_dtypes.float8_e4m3fn, 448),
        (np.uint32(0x7FA00001).view("f4"), "float32", np.uint32(0x7FA00001).view("f4")),
        (2.0, "m8[s]", 2),
        (0, "V2", b"\0\0"),
        (b"\1", "V2", b"\1\0"),
        ([(1, 2.5)], "i2,f4", (1, 2.5)),
        (np.array([(1, 2.5)], "i8,f8"), "i2,f4", (1, 2.5)),
        (-8, ml_dtypes.int4, -8),
        (0.1, "float16", 0.1),
        (65519, ">f2", 65504),
        (-0.0, "float32", -0.0),
        (-np.inf, ml_dtypes.bfloat16, -np.inf),
        (np.nan, ml_dtypes.float8_e4m3fn, np.nan),
        (448, ml_dtypes.float8_e4m3fn, 448),
        (1 - 2j, ">c8", 1 - 2j),
        (1 - 2j, ml_dtypes.complex32, 1 - 2j),
        (0, ml_dtypes.bcomplex32, 0),
        ("ab", "U2", "ab"),
        (b"a", "S2", b"a"),
        ("NaT", "M8[s]", "NaT"),
        (np.timedelta64(2, "s"), "m8[ms]", 2000),
        ((1, 2.5), "i2,f4", (1, 2.5)),
        (3, "i2,f4", (3, 3)),
        (b"\1\2", "V2", b"\1\2"),
    ],
)
def test_a_fill_that_fits_keeps_every_bit(value, dtype, want):
    assert fill_of(value, dtype).tobytes() == np.array([want], dtype).tobytes()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (300, "uint8"),
        (-1, "uint8"),
        (np.array([300]), "uint8"),
        (2.7, "int32"),
        (np.nan, "int32"),
        (2.0**63, "int64"),
        (2, "bool"),
        (8, ml_dtypes.int4),
        (1e6, "float16"),
        (10**400, "float64"),
        (500, ml_dtypes.float8_e4m3fn),
        (np.inf, ml_dtypes.float8_e4m3fn),
        (9, ml_dtypes.float4_e2m1fn),
        (1j, "float32"),
        (1e39j, "complex64"),
        ("abc", "U2"),
        ("é", "S4"),
        ("2020-01-01T01", "M8[D]"),
        (1.5, "m8[s]"),
        (1, "V2"),
        (0.0, "V2"),
        (b"abc", "V2"),
        (7.1, ml_dtypes.float4_e2m1fn),
        (np.nan, ml_dtypes.float4_e2m1fn),
        ((300, 0), "u1,f4"),
        ((1, 2, 3), "u1,f4"),
    ],
)
def test_a_fill_that_would_change_is_refused(value, dtype):
    with pytest.raises(anypad.PadError, match="does not fit"):
        fill_of(value, dtype)


@pytest.mark.parametrize(
    ("value", "dtype"), [("1", "float32"), (np.timedelta64(1, "ns"), "int64"), (None, "U9")]
)
def test_a_fill_of_another_kind_is_refused(value, dtype):
    with pytest.raises(TypeError, match="the value for"):
        fill_of(value, dtype)


@pytest.mark.parametrize(
    ("given", "padded", "placed"),
    [
        ((1, 1, 1, 1), (0,), ()),
        ((3,), (0, 1), (1, 1, 3)),
        ((3,), (1, 2), (3, 1, 1)),
        ((3, 1, 1), (1, 2), (3, 1, 1)),
        ((3, 3), (1,), (3, 1, 3)),
        ((2, 1), (2,), (1, 2, 1)),
        ((2,), (2,), (1, 2, 1)),
    ],
)
def test_a_colour_lines_up_with_the_last_axes_or_the_last_unpadded_ones(given, padded, placed):
    spec = PadSpec(tuple(AxisPad(axis, 1, 1) for axis in padded))
    assert fill_shape(given, spec, (3, 2, 3)) == placed


@pytest.mark.parametrize("given", [(2,), (2, 1), (3, 1, 1, 3)])
def test_a_colour_that_fits_nowhere_is_refused(given):
    with pytest.raises(anypad.PadError, match=r"broadcasts to \(3, 1, 3\)"):
        fill_shape(given, PadSpec((AxisPad(1, 1, 1),)), (3, 2, 3))


def test_a_unit_on_a_fill_is_refused_unless_it_says_nothing():
    with pytest.raises(anypad.PadError, match="has a unit"):
        fill_of([5 * units.m], "float64")
    assert fill_of(units.Quantity(5.0), "float64") == 5


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_string_stays_missing(missing):
    assert repr(fill_of(missing, np.dtypes.StringDType(na_object=missing))[0]) == repr(missing)


@pytest.mark.parametrize("value", [np.ma.masked, [np.ma.masked], np.ma.array([5.0], mask=True)])
def test_a_masked_fill_is_refused_where_its_mask_would_be_lost(value):
    with pytest.raises(anypad.PadError, match="needs a NumPy masked array"):
        fill_of(value, "float64")


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16])
def test_a_masked_fill_on_masked_data_of_a_narrow_type(dtype):
    items = [np.ma.array(np.ones(2, dtype)), np.ones(1, dtype)]
    assert anypad.pad(items[0], (0, 1), value=np.ma.masked).mask.tolist() == [False, False, True]
    batch = anypad.stack(items, value=np.ma.masked).batch
    assert batch.mask.tolist() == [[False, False], [False, True]]
