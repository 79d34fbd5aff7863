"""The sentence that names the odd hosts and links of a run, or says that all are alike."""

from collections.abc import Sequence
from statistics import median

from socklab.analysis.edges.faults import Diagnosis, Fault, Symptom
from socklab.analysis.edges.network import LOSS, RETRANSMITS, Network
from socklab.analysis.edges.outages import Outage
from socklab.analysis.edges.places import Place
from socklab.analysis.summary import Summary
from socklab.report.ratio_text import ratio_words
from socklab.report.wording import counted, listed, quoted
from socklab.results.metrics import Metric
from socklab.results.trial import number
from socklab.results.units import show

_MOST_NAMED = 3
_MOST_CASES = 2
_AT_ONCE = ", though one direction may have slowed the other, as they ran at once and not in `pairs`"
_COARSE = 2  # edges that could differ by more than this factor are not simply called alike


def edge_answer(summary: Summary) -> list[str]:
    """Without a pattern, the user asked about the total, so only what is odd is said."""
    every = [
        each for each in summary.diagnoses.values() if each.network.metrics
    ]  # or else nothing was measured
    notable = [
        each for each in every if each.faults or (each.network.pattern and (each.outages or each.uneven))
    ]
    if not notable:
        alike = [each for each in every if each.network.pattern]
        if len(alike) > 1:
            return [f"in each of the {len(alike):,} cases with a pattern, all edges are alike"]
        notable = alike
    if len(summary.cases) == 1:
        return list(map(sentence, notable))
    found = [f"in {quoted(each.network.case)}, {sentence(each)}" for each in notable[:_MOST_CASES]]
    if (more := len(notable) - _MOST_CASES) > 0:
        found[-1] += f"; the edges also differ in {counted(more, 'other case')}"
    return found


def sentence(found: Diagnosis) -> str:
    network = found.network
    outages = [_outage(outage) for outage in found.outages]
    faults = [_fault(fault, network) for fault in found.faults]
    # A single edge that failed once must not push a slow host out of the sentence.
    hosts = sum(len(outage.place.hosts) == 1 for outage in found.outages)
    parts = [
        *_down(found.outages[:hosts]),
        *_first(faults, "the matrix shows {}", "more odd place"),
        *_first(outages[hosts:], "{} failed", "more link"),
    ]
    if not found.faults or found.uneven:
        parts.append(_rest(found))
    once = all(len(rows) == 1 for rows in network.trials.values())
    return "; ".join(parts) + (
        "; one trial can show only gross faults, and may mistake a stall for one" * once
    )


def _first(parts: list[str], rest: str, noun: str) -> list[str]:
    more = len(parts) - _MOST_NAMED
    return parts if more <= 0 else [*parts[:_MOST_NAMED], rest.format(counted(more, noun))]


def _down(outages: Sequence[Outage]) -> list[str]:
    down = [each for each in outages if each.place.kind == "host" and each.throughout]
    names = listed(each.place.hosts[0] for each in down)
    text = f"hosts {names} were" if len(down) > 1 else f"host {names} was"
    others = [_outage(each) for each in outages if each not in down]
    return [*([f"{text} down or cut off"] if down else []), *others]


def _outage(outage: Outage) -> str:
    place = outage.place
    if place.kind == "host":
        return f"host {place.hosts[0]} was down or cut off for part of the run"
    when = "" if outage.throughout else " in some trials"
    return f"{_subject(place)} failed{when}"


def _subject(place: Place) -> str:
    if place.kind == "pair":
        return f"the link {place}"
    return f"the direction from {place}" if place.kind == "direction" else f"everything {place}"


def _fault(fault: Fault, network: Network) -> str:
    place = fault.place
    loss = next((each for each in fault.symptoms if each.metric == LOSS), None)
    speed = next((each for each in fault.symptoms if each.metric not in (LOSS, RETRANSMITS)), None)
    resent = next((each for each in fault.symptoms if each.metric == RETRANSMITS), None)
    drops = (
        f"loses packets ({resent.value:,.0f} retransmits a trial against {resent.usual:,.0f})"
        if resent
        else ""
    )
    if place.kind == "direction" and len(network.senders) == 1:
        place = Place("into", place.hosts[1:], place.links)
    both = " both ways" if place.kind == "pair" else ""
    # Loss lowers the rate of what arrives by its own share, which is no news.
    if speed and not (loss and _explains(loss, speed)):
        text = f"{_subject(place)} {_slower(speed, network)}{both} ({_against(speed)})"
        text += f" and loses {_share(loss.value)}" if loss else f" and {drops}" * bool(drops)
        return text + _AT_ONCE * bool(both and _streamed_at_once(place, network))
    if loss is None:
        return f"{_subject(place)} {drops}"
    others = f"the others lose {_share(loss.usual)}" if loss.usual else "the others lose nothing"
    verbs = {"into": "receives", "out of": "sends", "host": "sends and receives"}
    if place.kind in verbs:
        # A round trip does not show on which way its message was lost.
        what = "its round trips" if place.kind == "host" and _round_trips(network) else None
        what = what or f"what it {verbs[place.kind]}"
        return f"host {place.hosts[0]} loses {_share(loss.value)} of {what} ({others})"
    return f"{_subject(place)} loses {_share(loss.value)}{both} ({others})"


def _streamed_at_once(place: Place, network: Network) -> bool:
    """Then the queue of one direction held up the acknowledgements of the other."""
    rows = [network.trials[link][0] for link in place.links]
    steps = {number(row, "step") for row in rows}
    return len(steps) == 1 and None not in steps and network.has(RETRANSMITS) and not _round_trips(network)


def _explains(loss: Symptom, speed: Symptom) -> bool:
    """Whether the loss is moderate and accounts for the lower rate. A bottleneck loses most of a flood."""
    rate = speed.metric.direction == "higher"
    return rate and loss.value < 0.5 and speed.value >= 0.9 * (1 - loss.value) * speed.usual


def _round_trips(network: Network) -> bool:
    return any(metric.name.startswith("rtt") for metric in network.metrics)


def _slower(symptom: Symptom, network: Network) -> str:
    low, high = sorted((symptom.value, symptom.usual))
    if low <= 0:
        return "carries nothing" if symptom.metric.direction == "higher" else "is slower"
    word = ratio_words(symptom.metric)[symptom.value < symptom.usual]
    where = "" if symptom.metric == network.metrics[0] else f" in {symptom.metric.title}"
    return f"is {show(high / low, 'times', trim=True)} {word}{where}"


def _against(symptom: Symptom) -> str:
    value, usual = (show(each, symptom.metric.unit) for each in (symptom.value, symptom.usual))
    return f"{value} against {usual}"


def _share(ratio: float) -> str:
    return show(float(f"{ratio:.2g}") if ratio < 0.9 else ratio, "ratio", trim=True)


def _rest(found: Diagnosis) -> str:
    """The edges at which nothing is odd."""
    network, odd = found.network, found.odd
    metric = found.uneven or network.metrics[0]
    values = [value for link, value in network.figures(metric).items() if link not in odd]
    others = bool(found.outages or found.faults)
    if found.uneven:
        opening = (
            "the other edges differ too"
            if others
            else "no single host or link stands out, but the edges differ"
        )
        return f"{opening}, {_span(values, metric)}"
    if len(values) == 1:
        return f"the only measured edge has {show(values[0], metric.unit)} in {metric.title}"
    hosts = len({host for link in network.links for host in link})
    who = (
        f"the {len(values):,} measured edges"
        if others
        else f"all {len(values):,} edges among the {hosts:,} hosts"
    )
    losses = network.figures(LOSS).values() if LOSS in network.metrics else ()
    lose = f", and the median edge loses {_share(median(losses))}" if losses and median(losses) else ""
    factor = found.resolution
    doubt = f", but noise could hide one that is up to {factor:.1f}× worse" if factor > _COARSE else ""
    return f"{who} are alike, {_span(values, metric)}{lose}{doubt}"


def _span(values: Sequence[float], metric: Metric) -> str:
    low, high = (show(end(values), metric.unit) for end in (min, max))
    return f"{f'at {low}' if low == high else f'from {low} to {high}'} in {metric.title}"
