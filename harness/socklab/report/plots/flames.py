"""A flame graph of one case, coloured by the difference from its baseline."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Patch

from socklab.analysis.explain.stack_times import KERNEL, frames_of, short_name
from socklab.analysis.summary import CaseSummary
from socklab.report.plots import canvas
from socklab.report.plots.canvas import COLOURS, GREY, Request, label
from socklab.report.plots.sheet import sheet_of
from socklab.report.table import printable
from socklab.report.wording import shortened
from socklab.results.metrics import COSTED_ROLES

Path = tuple[str, ...]

_NARROWEST = 0.002  # as a share of the whole width
_MOST_ROWS = 48
_GROWN = 0.2  # of a box's width
_ROW_INCHES, _WIDTH_INCHES = 0.15, 11
_FONT_POINTS, _LETTER = 6.5, 0.6
_SHADES = LinearSegmentedColormap.from_list("difference", [COLOURS[5], "#DDDDDD", "#F07830"])
_PLAIN = {False: "#F5D9A0", True: "#C5DFF0"}  # by whether the function is the kernel's


class Profile(NamedTuple):
    """The mean of the trials for each path of calls, which begins with a role."""

    ns: dict[Path, float]
    sample_ns: float
    """What one sample adds to that mean."""


class Box(NamedTuple):
    path: Path
    left: float
    width: float


def flame(request: Request, ax: Axes) -> str:
    case, baseline = _chosen(request, ax)
    sides = [case, *filter(None, [baseline])]
    per_message = all(side.run.stacks(side.name)["ns_per_message"].notna().all() for side in sides)
    new, *old = (_profile(side, "ns_per_message" if per_message else "ns") for side in sides)
    total = sum(ns for path, ns in new.ns.items() if len(path) == 1)
    boxes = list(_boxes(new, total))
    rows = max(len(box.path) for box in boxes)
    if not sheet_of(ax).borrowed:
        ax.figure.figure.set_figwidth(_WIDTH_INCHES)
        sheet_of(ax).width, sheet_of(ax).height = _WIDTH_INCHES, 1.7 + _ROW_INCHES * rows
    corners = [
        [(left, y), (left + width, y), (left + width, y + 1), (left, y + 1)]
        for path, left, width in boxes
        for y in [len(path) - 1]
    ]
    shades = [_shade(box.path, new, old[0]) if old else 0 for box in boxes]
    plain = [_PLAIN[box.path[-1].endswith(KERNEL)] for box in boxes]
    colours: list[Any] = [_SHADES(0.5 + shade) for shade in shades] if old else plain
    ax.add_collection(PolyCollection(corners, facecolors=colours, edgecolors="white", linewidths=0.4))
    _write_names(ax, boxes, shades, total)
    ax.set(xlim=(0, total), ylim=(0, rows), yticks=[])
    ax.grid(False)
    ax.spines["left"].set_visible(False)
    canvas.unit_axis(ax.xaxis, f"CPU time for each {'message' if per_message else 'trial'}", "ns", [total])
    if rows == _MOST_ROWS:
        canvas.remark(ax, f"Stacks are cut at {_MOST_ROWS} frames.")
    keys: dict[str, Any] = {"user space": _PLAIN[False], "kernel": _PLAIN[True]}
    if baseline:
        keys = {"half or less": _SHADES(0.0), "the same": _SHADES(0.5), "twice or more": _SHADES(1.0)}
        canvas.remark(ax, f"Colours compare with {label(baseline.title)}. Kernel functions are in italics.")
    canvas.legend(
        ax, [(Patch(facecolor=colour, edgecolor=GREY, lw=0.3), text) for text, colour in keys.items()]
    )
    return f"Where the CPU time of {label(case.title)} goes"


def _chosen(request: Request, ax: Axes) -> tuple[CaseSummary, CaseSummary | None]:
    """The first case that is no baseline. Of several runs, it is the last one's, against the first one's."""
    profiled = [case for case in request.cases if _has_profile(case)]
    canvas.first(ax, profiled, len(profiled), "a case with profile = true")
    newest = [case for case in profiled if case.run is profiled[-1].run]
    case = next((each for each in newest if each.baseline not in (None, each)), newest[0])
    older = [each for each in profiled if each.run is not case.run]
    baseline = next((each for each in older if each.name == case.name), older[0] if older else case.baseline)
    if any(each not in (case, baseline) and each.baseline is not each for each in newest):
        canvas.remark(ax, "Only one case is shown; choose another with --case.")
    same = baseline is not None and baseline.run is case.run and baseline.name == case.name
    return case, baseline if baseline and not same and _has_profile(baseline) else None


def _has_profile(case: CaseSummary) -> bool:
    return bool(case.setting("profile")) and not case.run.stacks(case.name).empty


def _profile(case: CaseSummary, column: str) -> Profile:
    table = case.run.stacks(case.name)
    table = table.assign(mean=table[column] / len(case.measured))
    paths: dict[Path, float] = defaultdict(float)
    stacks = table.groupby(["role", "stack"], as_index=False)["mean"].sum()
    for role, stack, ns in stacks.itertuples(index=False):
        path = (role, *frames_of(stack))
        for depth in range(min(len(path), _MOST_ROWS)):
            paths[path[: depth + 1]] += ns
    return Profile(paths, table["mean"].sum() / table["samples"].sum())


def _boxes(profile: Profile, total: float) -> Iterator[Box]:
    """The roles stand in the order in which a request reaches them, and callees in that of their names."""
    free: dict[Path, float] = {(): 0}
    places = {role: place for place, role in enumerate(COSTED_ROLES)}
    wide = [path for path, ns in profile.ns.items() if ns >= _NARROWEST * total]
    for path in sorted(wide, key=lambda path: (places.get(path[0], len(places)), path)):
        free[path] = free[path[:-1]]
        free[path[:-1]] += profile.ns[path]
        yield Box(path, free[path], profile.ns[path])


def _shade(path: Path, new: Profile, old: Profile) -> float:
    """From -0.5 to 0.5. Only what exceeds the error of sampling is coloured, or every narrow box would be."""
    after, before = new.ns[path], old.ns.get(path, 0)
    error = 3 * (after * new.sample_ns + before * old.sample_ns) ** 0.5
    return 0 if abs(after - before) <= error else max(-0.5, min(0.5, (after - before) / max(after, before)))


def _write_names(ax: Axes, boxes: list[Box], shades: list[float], total: float) -> None:
    """Where a tower of boxes that grew is too narrow for its name, the name stands upright on its top."""
    grown = [
        box for box, shade in zip(boxes, shades, strict=True) if shade > _GROWN and box.width > total / 100
    ]
    tops = {box.path for box in grown} - {box.path[:-1] for box in grown}
    letters_in_all = 72 * ax.bbox.width / ax.figure.dpi / (_LETTER * _FONT_POINTS)
    for path, left, width in boxes:
        name, letters = printable(short_name(path[-1])), int(letters_in_all * width / total)
        look: dict[str, Any] = {"fontsize": _FONT_POINTS, "parse_math": False, "in_layout": False}
        look["fontstyle"] = "italic" if path[-1].endswith(KERNEL) else "normal"
        look["fontweight"] = "bold" if len(path) == 1 else "normal"
        if path in tops and len(name) > letters:
            place = left + width / 2, len(path) + 0.2
            ax.text(*place, shortened(name, 28), rotation=90, ha="center", va="bottom", **look)
        elif letters >= 4:
            text = name if len(name) <= letters else f"{name[: letters - 1]}…"
            ax.text(left + total / 1000, len(path) - 0.55, text, va="center", **look)
