"""Read numbers and truth values from text, without loss. pyentry's form.go has the same rules."""

import math
import re

DECIMAL = re.compile(r"([+-]?)(?:(\d+(?:_\d+)*)\.?(\d*)|\.(\d+))(?:[eE]([+-]?\d{1,3}))?", re.ASCII)
NOT_FINITE = re.compile(r"[+-]?(inf|infinity|nan)", re.IGNORECASE | re.ASCII)
# Not 007 or 1_000, which as numbers would lose part of a name.
PLAIN_NUMBER = re.compile(r"-?((0|[1-9]\d*)(\.\d+)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
MAX_DIGITS = 1000


def trim(text: str) -> str:
    return text.strip(" \t\r\n")


def to_none(text: str) -> None:
    if trim(text) not in ("None", "null"):
        raise ValueError("it takes None")


def to_bool(text: str) -> bool:
    if trim(text).lower() not in TRUTH:
        raise ValueError("it takes true or false")
    return TRUTH[trim(text).lower()]


def to_int(text: str) -> int:
    """Also 1e3 and 3.0, which are whole."""
    parts = DECIMAL.fullmatch(trim(text))
    if parts and len(trim(text)) <= MAX_DIGITS:
        sign, whole, fraction, bare_fraction, exponent = parts.groups("")
        fraction += bare_fraction
        shift = int(exponent or 0) - len(fraction)
        number, remainder = divmod(int(sign + whole + fraction) * 10 ** max(shift, 0), 10 ** max(-shift, 0))
        if not remainder:
            return int(number)
    raise ValueError("it takes a whole number")


def to_float(text: str) -> float:
    text = trim(text)
    if NOT_FINITE.fullmatch(text):
        return float(text)
    if DECIMAL.fullmatch(text) and len(text) <= MAX_DIGITS:
        number = float(text)
        is_zero = not text.lower().partition("e")[0].strip("+-._0")
        if math.isfinite(number) and (number or is_zero):
            # A float would round a long seed.
            return int(text) if re.fullmatch(r"[+-]?[\d_]+", text) and int(text) != number else number
    raise ValueError("it takes a number")


def to_number(text: str) -> float:
    """For a parameter whose default is an int: who writes scale=1 does not mean to rule out 0.5."""
    number = to_float(text)
    try:
        return to_int(text)
    except ValueError:
        return number


def guess(text: str) -> object:
    # As text, "false" would be true.
    if text.lower() in ("true", "false"):
        return to_bool(text)
    try:
        if PLAIN_NUMBER.fullmatch(text):
            return to_int(text) if text.lstrip("-").isdigit() else to_float(text)
    except ValueError:
        pass
    return text
