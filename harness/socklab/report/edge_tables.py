"""The tables of a case with several edges: the matrix, or a row for each sender or receiver."""

from collections.abc import Iterable, Iterator

from socklab.analysis.edges.faults import Diagnosis
from socklab.analysis.edges.network import Link, Network
from socklab.analysis.edges.sharing import sharing
from socklab.analysis.summary import Summary
from socklab.report.fields import heading_of
from socklab.report.table import Cell, Column, Rows, Table, text_columns
from socklab.results.metrics import METRICS, Metric
from socklab.results.units import MISSING, digits, scale_for, show

#: A matrix of more hosts is read as a picture, and its table has only the odd edges.
_MOST_COLUMNS = 16
_MOST_ROWS = 20
_ODD = "*"
_ODD_NOTE = f"A {_ODD} marks an edge that stands out."
_FURTHER = [METRICS[name] for name in ("retransmits", "one_way_p50", "one_way_p99", "jitter_rfc3550")]


def tables(summary: Summary) -> Iterable[Table]:
    for found in summary.diagnoses.values():
        yield from _of_case(found, f" ({found.network.case})" if len(summary.cases) > 1 else "")


def first_table(summary: Summary) -> Iterable[Table]:
    """For the short output: of the first case with something odd, or else of the first."""
    every = sorted(summary.diagnoses.values(), key=lambda found: not (found.faults or found.outages))
    for found in every[:1]:
        where = f" ({found.network.case})" if len(summary.cases) > 1 else ""
        yield from [*_of_case(found, where, short=True)][:1]


def shown_metrics(found: Diagnosis) -> list[Metric]:
    """The workload's own figure, and those in which something is odd. That of the first fault leads."""
    odd = [symptom.metric for fault in found.faults for symptom in fault.symptoms[:1]]
    return list(dict.fromkeys([*odd, *filter(None, [found.uneven]), *found.network.metrics[:1]]))


def _of_case(found: Diagnosis, where: str, short: bool = False) -> Iterator[Table]:
    network = found.network
    if not network.metrics:
        return
    if len(network.senders) == 1 or len(network.receivers) == 1:
        yield _each_host(found, where, short)
        return
    for metric in shown_metrics(found):
        if max(len(network.senders), len(network.receivers)) <= _MOST_COLUMNS:
            yield _matrix(found, metric, where)
        else:
            yield _worst_edges(found, metric, where)
    if network.pattern == "incast":
        yield _each_incast(network, where)


def _cell(found: Diagnosis, link: Link, text: str | None, odd: frozenset[Link]) -> Cell:
    if text is not None:
        return Cell(_ODD + text, "bad") if link in odd else Cell(text)
    failed = any(row["status"] == "failed" for row in found.network.trials.get(link, ()))
    return Cell("fail", "bad") if failed else Cell(MISSING, "quiet")


def _matrix(found: Diagnosis, metric: Metric, where: str) -> Table:
    network, figures, odd = found.network, found.network.figures(metric), found.odd_in(metric)
    scale = scale_for(figures.values(), metric.unit)
    texts = {link: _brief(value / scale.divisor) for link, value in figures.items()}
    rows: Rows = [
        [
            sender,
            *(
                _cell(found, link, texts.get(link), odd)
                for link in (Link(sender, r) for r in network.receivers)
            ),
        ]
        for sender in network.senders
    ]
    unit = f" in {scale.symbol}" if scale.symbol not in ("", "/s") else ""
    title = f"Each edge's {metric.title}{unit}, from the row's host to the column's{where}"
    return Table(
        title, [*text_columns("from"), *map(Column, network.receivers)], rows, [_ODD_NOTE] if odd else []
    )


def _brief(value: float) -> str:
    """Two digits, so that 16 hosts fit the width of a terminal."""
    return f"{value:.0f}" if value >= 9.95 else f"{value:.1f}" if value >= 0.095 else f"{value:.1g}"


def _worst_edges(found: Diagnosis, metric: Metric, where: str) -> Table:
    figures, odd = found.network.figures(metric), found.odd_in(metric)
    ranked = sorted(figures, key=figures.__getitem__, reverse=metric.direction == "lower")
    shown = {"worst": ranked[: _MOST_ROWS // 2], "median": [ranked[len(ranked) // 2]], "best": ranked[-1:]}
    rows: Rows = [
        [*link, _cell(found, link, show(figures[link], metric.unit), odd), rank]
        for rank, links in shown.items()
        for link in links
    ]
    columns = [*text_columns("from", "to"), Column(heading_of(metric)), *text_columns("rank")]
    notes = [*([_ODD_NOTE] if odd else []), "`socklab plot --kind matrix RUN -o FILE` draws them all."]
    return Table(f"The worst of {len(figures):,} edges{where}", columns, rows, notes, keys=2)


def _each_host(found: Diagnosis, where: str, short: bool) -> Table:
    network = found.network
    incast = len(network.receivers) == 1
    metrics = list(dict.fromkeys([*network.metrics, *filter(network.has, _FURTHER)]))
    figures = {metric: network.figures(metric) for metric in metrics}
    odd = {metric: found.odd_in(metric) for metric in metrics}
    links = network.links
    if cut := short and len(links) > _MOST_ROWS:
        notable = found.odd.union(*(outage.place.links for outage in found.outages))
        links = sorted(links, key=lambda link: link not in notable)[:_MOST_ROWS]

    def cells(link: Link) -> Iterator[Cell]:
        for metric, own in figures.items():
            yield _cell(found, link, show(own[link], metric.unit) if link in own else None, odd[metric])

    rows: Rows = [[link.sender if incast else link.receiver, *cells(link)] for link in links]
    role, other = (
        ("sender", f"to {network.receivers[0]}") if incast else ("receiver", f"of {network.senders[0]}")
    )
    notes = [_ODD_NOTE] if found.odd else []
    notes += [f"These are {len(links)} of {len(network.links):,} {role}s."] if cut else []
    if incast and (shares := _sharing(network, network.links)):
        notes.append(f"Together they reach {shares[0]}, with a fairness (Jain) of {shares[1]}.")
    columns = [*text_columns(role), *(Column(heading_of(metric)) for metric in metrics)]
    return Table(f"Each {role} {other}{where}", columns, rows, notes)


def _each_incast(network: Network, where: str) -> Table:
    rows: Rows = []
    for receiver in network.receivers:
        links = [link for link in network.links if link.receiver == receiver]
        rows.append([receiver, *(_sharing(network, links) or (MISSING, MISSING))])
    columns = [*text_columns("receiver"), Column("all senders"), Column(heading_of(METRICS["fairness"]))]
    return Table(f"The incast into each host{where}", columns, rows)


def _sharing(network: Network, links: list[Link]) -> tuple[str, str] | None:
    found = sharing(network, links)
    return found and (show(found.total, found.rate.unit), digits(found.fairness))
