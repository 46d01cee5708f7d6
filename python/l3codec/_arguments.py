"""Checks of arguments. Each error starts with the argument's name."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any


def count(name: str, value: Any, bits: int = 32) -> int:
    if not isinstance(value, Integral):
        raise TypeError(f"{name} is an integer, not {value!r}")
    if not 0 <= int(value) < 2**bits:
        raise ValueError(f"{name} is 0 to 2**{bits} - 1, not {value}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Refuses a value such as "vertical" or 0.2, which asks for more than yes or no."""
    way = {"flip": "horizontal", "vflip": "vertical"}.get(name)
    if not (value is None or value in (False, True) or (way and value in (way, 0.5))):
        hint = f"; it makes a {way} flip of a random half of the samples" if way else ""
        raise ValueError(f"{name} is True or False, not {value!r}{hint}")
    return bool(value)


def pairing(
    fields: Mapping[str, str] | None, classes: bool, class_names: Sequence[str] | None
) -> dict[str, Any]:
    """Gathers the arguments that say how a folder's files pair up into samples."""
    if class_names is not None and (
        isinstance(class_names, str | set | frozenset) or not isinstance(class_names, Iterable)
    ):
        raise TypeError(f"class_names is a list of names in a fixed order, not {class_names!r}")
    names = None if class_names is None else list(class_names)
    return {"patterns": list((fields or {}).items()), "classes": classes, "class_names": names}
