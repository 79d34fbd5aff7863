"""A figure as the bytes of a file. The same figure always gives the same bytes."""

import base64
import io
import warnings
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from socklab.errors import InputError
from socklab.report.saving import write_file

FORMATS = ("png", "svg", "pdf")

_DPI = 150


def save(figure: Figure, path: Path) -> Path:
    form = path.suffix.lower().removeprefix(".")
    if form not in FORMATS:
        raise InputError(f"Cannot tell the format of {path}. End its name with .png, .svg or .pdf.")
    write_file(path, encode(figure, form))
    return path


def encode(figure: Figure, form: str, dpi: int = _DPI) -> bytes:
    out = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(form)
    with warnings.catch_warnings(), rc_context({"svg.hashsalt": "socklab"}):
        # A label in a script that the font lacks is drawn as boxes, which is no reason for a warning.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(out, format=form, dpi=dpi, metadata=undated, facecolor="white")
    return out.getvalue()


def page_image(figure: Figure) -> str:
    """A plot as a data URI. The browser draws its text, so it can be searched, in any script."""
    with rc_context({"svg.fonttype": "none"}):
        return f"data:image/svg+xml;base64,{base64.b64encode(encode(figure, 'svg')).decode()}"
