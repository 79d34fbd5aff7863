"""The counts and delays of each name of a mix of requests."""

from socklab.measurement.endpoints import Group, threads_of
from socklab.measurement.traffic import distribution, quotient
from socklab.results.histogram import Histogram
from socklab.results.requests import delay_of
from socklab.results.trial import Trial


def add_requests(group: Group, trial: Trial) -> None:
    """A request counts once it has ended. Entries with one name share a row, and the rates add up."""
    names = group.settings.request_names
    counted = [
        (name, pattern)
        for thread in threads_of(group.senders)
        for name, pattern in zip(names, thread["patterns"], strict=False)  # none, if it failed early
    ]
    for name in dict.fromkeys(name for name, _ in counted):
        own = [pattern for each, pattern in counted if each == name]
        histogram = Histogram.merged(pattern["delay"].histogram for pattern in own)
        rate = trial.row["messages_per_s"]
        row = {
            "name": name,
            "sent": sum(pattern["sent"] for pattern in own),
            "received": histogram.count,
            "errors": sum(pattern["errors"] for pattern in own),
            "misses": sum(pattern["misses"] for pattern in own),
            "bytes_sent": sum(pattern["bytes_sent"] for pattern in own),
            "bytes_received": sum(pattern["bytes_received"] for pattern in own),
            "messages_per_s": quotient(rate and rate * histogram.count, trial.row["received"]),
        }
        trial.requests.append(row | distribution("rtt", histogram))
        if histogram.count:
            trial.histograms[delay_of(name)] = histogram
