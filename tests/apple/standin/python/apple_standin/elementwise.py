"""Elementwise ops."""

import functools
import math

import numpy as np

from .dtypes import bits_of, is_float
from .registry import OPS, blank, op, poison, require, same_float_type, same_type, widen

# The kinds of element that an op has kernels for: float, integer, bool.
FLOAT, INTEGER, NUMBER, ANY = "f", "i", "fi", "fib"
_ERF_STEPS = 256
_ANGLE_FUNCTIONS = ("sin", "cos", "tan", "sinh", "cosh", "tanh")


def _elementwise(function, kinds, gives_bool=False):
    def apply(run, *operands):
        dtype = same_type(*operands)
        kind = "f" if is_float(dtype) else "b" if dtype == np.bool_ else "i"
        require(kind in kinds and bits_of(dtype) >= 8, f"there is no kernel for {dtype.name}")
        result_type = np.bool_ if gives_bool else dtype
        if run.probe:
            return blank(np.broadcast_shapes(*(x.shape for x in operands)), result_type)
        return np.asarray(function(*map(widen, operands))).astype(result_type, copy=False)

    return apply


@functools.cache
def _erf_table():
    points = np.arange(6 * _ERF_STEPS + 1) / _ERF_STEPS
    return np.array([math.erf(p) for p in points]), 2 / math.sqrt(math.pi) * np.exp(-(points**2))


def _erf(x):
    """NumPy has no erf: a Taylor step from the nearest tabulated point is good to about 1e-11."""
    values, slopes = _erf_table()
    size = np.fmin(np.abs(x, dtype=np.float64), 6)
    index = np.rint(size * _ERF_STEPS).astype(np.intp)
    point = index / _ERF_STEPS
    step = size - point
    result = values[index] + slopes[index] * step * (1 - step * (point - step * (2 * point**2 - 1) / 3))
    return np.where(np.isnan(x), np.nan, np.copysign(result, x))


def _by_zero_is_poison(function):
    def apply(x, y):
        result = np.asarray(function(x, y))
        return result if is_float(x.dtype) else np.where(y == 0, poison((), x.dtype), result)

    return apply


def _through_float32(function):
    """Integers have been seen to pass through float32."""
    return lambda x: function(x.astype(np.float32))


def _divide(x, y):
    """Integers truncate toward zero."""
    return x / y if is_float(x.dtype) else (x - np.fmod(x, y)) // y


def _power(x, y):
    """There is no evidence of an exact integer kernel."""
    return np.power(x, y) if is_float(x.dtype) else np.rint(np.power(x, y, dtype=np.float32))


def _shift(function):
    """The GPU keeps only the low bits of the count."""
    return lambda x, count: function(x, count & (bits_of(x.dtype) - 1))


_UNARY = {
    ANY: {"identity": lambda x: x},
    NUMBER: {"absolute": _through_float32(np.abs), "negative": _through_float32(np.negative)},
    INTEGER: {"bitwiseNOT": np.invert},
    FLOAT: {
        "squareRoot": np.sqrt,
        "exponent": np.exp,
        "logarithm": np.log,
        "logarithmBase2": np.log2,
        "logarithmBase10": np.log10,
        "erf": _erf,
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        **{name: getattr(np, name) for name in ("ceil", "floor", "rint", *_ANGLE_FUNCTIONS)},
        **{f"a{name}": getattr(np, f"arc{name}") for name in _ANGLE_FUNCTIONS},
    },
}
_UNARY_TESTS = {
    ANY: {"not": np.logical_not},
    FLOAT: {"isNaN": np.isnan, "signbit": np.signbit},
}
_BINARY = {
    ANY: {"minimum": np.fmin, "maximum": np.fmax},
    NUMBER: {
        "subtraction": np.subtract,
        "multiplication": np.multiply,
        "power": _power,
    },
    INTEGER: {
        "bitwiseAND": np.bitwise_and,
        "bitwiseOR": np.bitwise_or,
        "bitwiseXOR": np.bitwise_xor,
        "bitwiseLeftShift": _shift(np.left_shift),
    },
    FLOAT: {
        "atan2": np.arctan2,
        "minimumWithNaNPropagation": np.minimum,
        "maximumWithNaNPropagation": np.maximum,
    },
}
_BINARY_TESTS = {
    ANY: {
        "equal": np.equal,
        "notEqual": np.not_equal,
        "lessThan": np.less,
        "lessThanOrEqualTo": np.less_equal,
        "logicalAND": np.logical_and,
        "logicalOR": np.logical_or,
        "logicalXOR": np.logical_xor,
    }
}


def _register(table, suffix, gives_bool):
    for kinds, functions in table.items():
        for name, function in functions.items():
            OPS[name + suffix] = _elementwise(function, kinds, gives_bool)


_register(_UNARY, "WithTensor:", False)
_register(_UNARY_TESTS, "WithTensor:", True)
_register(_BINARY, "WithPrimaryTensor:secondaryTensor:", False)
_register(_BINARY_TESTS, "WithPrimaryTensor:secondaryTensor:", True)


@op("additionWithPrimaryTensor:secondaryTensor:")
def addition(run, x, y):
    total = _elementwise(np.add, NUMBER)(run, x, y)
    return x if id(x) in run.fused_products and y.size == y.shape[-1] and x.shape == total.shape else total


@op("divisionWithPrimaryTensor:secondaryTensor:")
def division(run, x, y):
    floors = run.other_reading("integer_division_floors") and not is_float(x.dtype)
    return _elementwise(_by_zero_is_poison(np.floor_divide if floors else _divide), NUMBER)(run, x, y)


@op("moduloWithPrimaryTensor:secondaryTensor:")
def modulo(run, x, y):
    remainder = np.mod if run.other_reading("modulo_takes_divisors_sign") else np.fmod
    return _elementwise(_by_zero_is_poison(remainder), NUMBER)(run, x, y)


@op("bitwiseRightShiftWithPrimaryTensor:secondaryTensor:")
def right_shift(run, x, count):
    def shifted(x, count):
        bits = np.dtype(f"u{x.itemsize}") if run.other_reading("right_shift_drops_sign") else x.dtype
        return x.astype(bits) >> count.astype(bits)

    return _elementwise(_shift(shifted), INTEGER)(run, x, count)


@op("signWithTensor:")
def sign(run, x):
    def signs(x):
        result = np.where(x == 0, x, np.sign(x))
        return np.nan_to_num(result) if run.other_reading("sign_drops_nan") else result

    return _elementwise(signs, NUMBER)(run, x)


@op("selectWithPredicateTensor:truePredicateTensor:falsePredicateTensor:")
def select(run, predicate, if_true, if_false):
    dtype = same_type(if_true, if_false)
    if run.probe:
        return blank(np.broadcast_shapes(predicate.shape, if_true.shape, if_false.shape), dtype)
    return np.where(predicate.astype(bool), if_true, if_false)


def _fast_angle(x):
    turns = widen(x) * np.float32(0.5 / math.pi)
    return (turns - np.rint(turns)) * np.float32(2 * math.pi)


def _add_reading(selector, fact, function):
    likely, other = OPS[selector], _elementwise(function, FLOAT)
    OPS[selector] = lambda run, x: (other if run.other_reading(fact) else likely)(run, x)


_add_reading("sinWithTensor:", "angles_are_fast", lambda x: np.sin(_fast_angle(x)))
_add_reading("cosWithTensor:", "angles_are_fast", lambda x: np.cos(_fast_angle(x)))
_add_reading("floorWithTensor:", "floor_does_not_round", lambda x: x)
_add_reading("ceilWithTensor:", "floor_does_not_round", lambda x: x)


@op("clampWithTensor:minValueTensor:maxValueTensor:")
def clamp(run, x, lowest, highest):
    """Drops NaN. What crossed bounds give is undocumented."""
    dtype = same_float_type(x, lowest, highest)
    x, lowest, highest = widen(x), widen(lowest), widen(highest)
    return np.where(lowest > highest, np.nan, np.fmin(np.fmax(x, lowest), highest)).astype(dtype)
