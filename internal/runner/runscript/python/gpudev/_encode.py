"""Write any value as JSON. Only the keys and values that JSON cannot take become strings."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Optional, Tuple

MAX_DEPTH = 100
ESCAPES = {code: f"\\u{code:04x}" for code in range(32)}
ESCAPES.update({ord('"'): '\\"', ord("\\"): "\\\\", ord("\n"): "\\n", ord("\r"): "\\r", ord("\t"): "\\t"})
NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def encode(value: object) -> bytes:
    # What this makes of a lone surrogate is JSON's escape for it too.
    return written(value, ()).encode("utf-8", "backslashreplace")


def written(value: object, parents: "Tuple[int, ...]") -> str:
    try:
        if isinstance(value, str):
            return quoted(value)
        return scalar(value) or container(value, parents)
    except Exception:
        return quoted(as_text(value))


def quoted(text: str) -> str:
    return '"' + str.translate(text, ESCAPES) + '"'


def scalar(value: object) -> "Optional[str]":
    if isinstance(value, float):
        text = float.__repr__(value)
        return NOT_FINITE.get(text, text)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return int.__repr__(value)
    return "null" if value is None else None


def container(value: object, parents: "Tuple[int, ...]") -> str:
    if id(value) in parents:
        return '"<circular reference>"'
    if len(parents) >= MAX_DEPTH:
        return quoted(as_text(value))
    inner = (*parents, id(value))
    if isinstance(value, dict):
        return "{" + ", ".join([name(key) + ": " + written(item, inner) for key, item in value.items()]) + "}"
    if isinstance(value, (list, tuple, set, frozenset)):
        return "[" + ", ".join([written(item, inner) for item in value]) + "]"
    # Tensors, arrays and dataclasses are what training code tends to return.
    if hasattr(value, "tolist"):
        return written(value.tolist(), inner)
    if hasattr(value, "__dataclass_fields__"):
        return written({field: getattr(value, field) for field in value.__dataclass_fields__}, inner)
    return quoted(as_text(value))


def name(key: object) -> str:
    try:
        return quoted(key if isinstance(key, str) else scalar(key) or as_text(key))
    except ValueError:
        return quoted(as_text(key))


def as_text(value: object) -> str:
    try:
        return str(value)
    except Exception:
        # Python refuses to print a huge int in decimal.
        return hex(value) if isinstance(value, int) else object.__repr__(value)
