"""Is a step of 3% among 64 commits found, and is none invented? A real repository, compiler and server."""

import os
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import socklab
from bench.result import Result, judge
from lab.repositories import Repository

RUNS = int(os.environ.get("BENCH_COUNT", "20"))
COMMITS, STEP = 64, 0.03
# The server works for most of a round trip, so that the step is 3% whatever the machine's speed that minute.
WORK_NS = 200_000
SERVER = """
#include <arpa/inet.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

const int version = VERSION;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

int main(int count, char **words) {
    struct sockaddr_in address = {AF_INET, htons(atoi(words[2])), {inet_addr(words[1])}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 16)) return 1;
    signal(SIGPIPE, SIG_IGN);
    for (;;) {
        char buffer[4096];
        int peer = accept(listener, 0, 0);
        for (long size; (size = read(peer, buffer, sizeof buffer)) > 0;) {
            for (long end = now() + WORK; now() < end;) {}
            if (write(peer, buffer, size) != size) break;
        }
        close(peer);
    }
}
"""


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, SOCKLAB_BUILD_CACHE=folder):
        repo = Repository(Path(folder, "repo"))
        commit(repo, 0, WORK_NS)
        trials = socklab.run(
            scenario(repo), repetitions=3, out=folder, allow="commands", progress=False
        ).trials
    step_ns = round(STEP * trials["rtt_p50_ns"].astype(float).median())
    places = random.Random(1).choices(range(1, COMMITS + 1), k=RUNS)
    found = [bisect(place, step_ns) for place in places]
    title = f"a step of {STEP:.0%} among {COMMITS} commits"
    yield share(f"{title}: the right commit", found)
    most = max(result.builds for _, result in found)
    yield Result(f"{title}: the most builds", most, "<= 12", most <= 12)
    yield judge(f"{title}: measuring, s", [result.measuring_s for _, result in found], "<= 180")
    if ratios := [each.ratio for _, result in found for each in result.culprits]:
        yield judge(f"{title}: the culprit against its parent", ratios, "")
    yield share(f'{COMMITS} commits with no change: "none"', [bisect(None, 0) for _ in range(RUNS)])


def share(name: str, found: list) -> Result:
    right, least = sum(is_right for is_right, _ in found), RUNS - RUNS // 20
    detail = f"{sum(not result.decided for _, result in found)} undecided"
    return Result(f"{name}, in {RUNS} bisections", right, f">= {least}", right >= least, detail=detail)


def commit(repo: Repository, version: int, work_ns: int) -> str:
    source = SERVER.replace("VERSION", str(version)).replace("WORK", str(work_ns))
    return repo.commit(f"Version {version}", {"server.c": source})


def scenario(repo: Repository) -> socklab.Scenario:
    return socklab.Scenario(
        build={"repo": str(repo.path), "command": "cc -O2 -o server server.c"},
        server={"protocol": "echo", "command": "{checkout}/server {address} {port}"},
    )


def bisect(place: int | None, step_ns: int) -> tuple:
    """Whether the answer is right, and the result. All settings are the defaults, and the cache is empty."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, SOCKLAB_BUILD_CACHE=folder):
        repo = Repository(Path(folder, "repo"))
        works = [WORK_NS + (step_ns if place and number >= place else 0) for number in range(COMMITS + 1)]
        commits = [commit(repo, number, work_ns) for number, work_ns in enumerate(works)]
        result = socklab.bisect(
            scenario(repo), commits[0], "HEAD", out=folder, allow="commands", progress=False
        )
    named = [each.commit for each in result.culprits]
    return result.decided and named == ([commits[place]] if place else []), result
