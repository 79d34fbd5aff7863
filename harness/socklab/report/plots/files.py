"""A figure as the bytes of a file. The same figure always gives the same bytes."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from socklab.errors import InputError
from socklab.report.saving import write_file

FORMATS = ("png", "svg", "pdf")

_FOR_A_PAGE: Any = {
    "svg.fonttype": "none",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}
_SVG: Any = RendererSVG  # matplotlib has no types for these two
_MIXED: Any = MixedModeRenderer
_SIZE = re.compile(r'width="[^"]*" height="[^"]*" viewBox="[^"]*"')
_DPI = 150
_TICK_LABEL_POINTS = 20  # by which the label of the last tick can stick out
_POINTS_PER_INCH = 72
_MARGIN_INCHES = 4  # room for the longest legend
_LETTER_INCHES = 0.068  # of a row's label, on average


def save(figure: Figure, path: Path) -> Path:
    form = path.suffix.lower().removeprefix(".")
    if form not in FORMATS:
        raise InputError(f"Cannot tell the format of {path}. End its name with .png, .svg or .pdf.")
    write_file(path, encode(figure, form))
    return path


def encode(figure: Figure, form: str, dpi: int = _DPI) -> bytes:
    out = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(form)
    with _drawing():
        figure.savefig(out, format=form, dpi=dpi, metadata=undated, facecolor="white")
    return out.getvalue()


def page_image(figure: Figure) -> bytes:
    """A plot as SVG for a page, which scales it, so its size need not be exact. This uses up the figure.

    `savefig` goes over a figure four times to fit it to a given size. Here the axes are drawn once, with wide
    margins, and the image is then cut around them and their labels. The browser draws the text.
    """
    out = io.StringIO()
    with _drawing(), rc_context(_FOR_A_PAGE):
        (ax,) = figure.axes
        rows = ax.get_yticklabels() if ax.yaxis_inverted() else []
        _place_with_margins(figure, ax, [label.get_text() for label in rows])
        width, height = figure.get_size_inches()
        vectors = _SVG(*figure.bbox.size, out, image_dpi=_DPI, metadata={"Date": None})
        renderer = _MIXED(figure, width, height, _DPI, vectors)
        figure.draw(renderer)
        captions = [child for child in ax.get_children() if isinstance(child, Text | Legend)]
        boxes = [
            one.get_window_extent(renderer) for one in (*captions, *rows, ax.xaxis.label, ax.yaxis.label)
        ]
        area = Bbox.union([ax.bbox.padded(_TICK_LABEL_POINTS), *boxes]).padded(3)
        vectors.finalize()
    x, y, w, h = (f"{n:.1f}" for n in (area.x0, figure.bbox.height - area.y1, area.width, area.height))
    size = f'width="{w}pt" height="{h}pt" viewBox="{x} {y} {w} {h}"'
    return _SIZE.sub(size, out.getvalue(), count=1).encode()


def _place_with_margins(figure: Figure, ax: Axes, labels: list[str]) -> None:
    """The axes get a size with which they and their labels come to about the figure's present size."""
    width, height = figure.get_size_inches()
    letters = max((len(line) for text in labels for line in text.splitlines()), default=9)
    inner = width - 0.2 - _LETTER_INCHES * letters, height - 1.1 if labels else 2.8
    outer = [length + 2 * _MARGIN_INCHES for length in inner]
    figure.set_layout_engine(None)
    figure.set_dpi(_POINTS_PER_INCH)
    figure.set_size_inches(outer[0], outer[1])
    figure.set_facecolor("white")
    left, bottom = (_MARGIN_INCHES / length for length in outer)
    ax.set_position((left, bottom, 1 - 2 * left, 1 - 2 * bottom))


@contextmanager
def _drawing() -> Iterator[None]:
    with warnings.catch_warnings(), rc_context({"svg.hashsalt": "socklab"}):
        # A label in a script that the font lacks is drawn as boxes, which is no reason for a warning.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield
