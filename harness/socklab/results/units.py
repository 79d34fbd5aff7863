"""Formats numbers for display, with three significant digits and a unit that suits their size."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

MISSING = "-"


class Scale(NamedTuple):
    """A unit for display, and how many stored units make one of it."""

    divisor: float
    symbol: str


_SCALES = {
    "ns": [Scale(1, "ns"), Scale(1e3, "µs"), Scale(1e6, "ms"), Scale(1e9, "s")],
    "bps": [Scale(1, "bit/s"), Scale(1e3, "kbit/s"), Scale(1e6, "Mbit/s"), Scale(1e9, "Gbit/s")],
    "per_s": [Scale(1, "/s"), Scale(1e3, "k/s"), Scale(1e6, "M/s")],
    "bytes": [Scale(1, "B"), Scale(2**10, "KiB"), Scale(2**20, "MiB"), Scale(2**30, "GiB")],
    "ratio": [Scale(0.01, "%")],
    "percent": [Scale(1, "%")],
    "times": [Scale(1, "×")],
}
_NO_SCALES = [Scale(1, "")]


def known(value: Any) -> bool:
    """Whether the value is a finite number."""
    return isinstance(value, (float, int)) and math.isfinite(value)


def scale_for(values: Iterable[float | None], unit: str) -> Scale:
    """One scale for a whole column or axis, chosen by its middle value."""
    sizes = sorted(abs(value) for value in values if value and known(value))
    return _scale_of(sizes[(len(sizes) - 1) // 2] if sizes else 0, unit)


def _scale_of(size: float, unit: str) -> Scale:
    scales = _SCALES.get(unit, _NO_SCALES)
    if len(scales) > 1:
        reach = float(f"{size:.4g}") * 1.0005
        for scale in reversed(scales):
            if scale.divisor <= reach:
                return scale
    return scales[0]


def digits(value: float) -> str:
    """Three significant digits, or the whole integer part. It uses no exponent and never rounds to zero."""
    if value == 0:
        return "0"
    decimals = max(0, 2 - math.floor(math.log10(abs(float(f"{value:.3g}")))))
    return f"{value:,.{decimals}f}"


def show(value: float | None, unit: str, scale: Scale | None = None, trim: bool = False) -> str:
    """A figure with its unit, such as "12.3 µs". `trim` drops trailing zeros after the point."""
    if value is None or not known(value):
        return MISSING
    if unit == "count":
        return f"{value:,.0f}"
    divisor, symbol = scale or _scale_of(abs(value), unit)
    text = digits(value / divisor)
    if trim and "." in text:
        text = text.rstrip("0").rstrip(".")
    return f"{text}{'' if symbol in ('', '%', '×', '/s', 'k/s', 'M/s') else ' '}{symbol}"


def show_mean(value: float | None, unit: str) -> str:
    """As `show`, for a figure of several trials. A mean of counts has decimals: 0.3 lost is not 0."""
    return show(value, "number", trim=True) if unit == "count" else show(value, unit)
