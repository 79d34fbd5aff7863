"""The first screen of a study's report holds its answer and a picture, on a laptop and on a phone."""

from itertools import count

from browser import opened
from known_runs import of_scenario
from socklab.report import page as report

STUDIES = [
    *("loopback-fast-path", "windows-loopback", "udp-server-designs", "windows-udp-server-designs"),
    *("tcp-vs-udp", "latency-stages", "streaming", "null-rpc", "tiers", "rdma-vs-tcp"),
    *("congestion-vs-loss", "bufferbloat", "redis", "proxy"),
]
SCREENS = [{"width": 1366, "height": 680}, {"width": 375, "height": 667}]

_LAYOUT = """() => {
    const boxes = (selector, within = document) =>
        [...within.querySelectorAll(selector)].map(element => element.getBoundingClientRect());
    const overlap = (a, b) => a.right > b.left;
    return {
        answer: boxes('.answer')[0].bottom,
        rows: boxes('.track', document.querySelector('figure')).slice(0, 3).map(box => box.bottom),
        width: document.documentElement.scrollWidth,
        overprinted: [...document.querySelectorAll('.scale')].map(scale => boxes('span', scale))
            .some(labels => labels.slice(1).some((label, place) => overlap(labels[place], label))),
    };
}"""


def planted_study(out, name):
    """Each case is half as slow again as the one before, and has a warning."""
    factors = (1.5**place for place in count())

    def figures(case):
        factor, warning = next(factors), {"code": "cpu_shared_kernel", "cause": "shared", "remedy": ""}
        return {"mean_ns": 5000 * factor, "goodput_bps": 1e10 / factor, "warnings": [warning]}

    return of_scenario(out, name, figures)


def test_every_study_opens_with_its_answer_and_a_picture(tmp_path, monkeypatch):
    # The plots lie below the picture of the ratios, and drawing them would take most of this test's time.
    monkeypatch.setattr(report, "draw_images", lambda summary: [])
    files = {name: tmp_path / f"{name}.html" for name in STUDIES}
    for name, file in files.items():
        report.write_report([planted_study(tmp_path, name)], file)
    with opened(files[STUDIES[0]]) as page:
        for name, file in files.items():
            page.set_content(file.read_text())
            assert "×" in page.locator(".answer").inner_text(), name
            for screen in SCREENS:
                page.set_viewport_size(screen)
                seen = page.evaluate(_LAYOUT)
                assert seen["answer"] < min(seen["rows"]) <= max(seen["rows"]) <= screen["height"], name
                assert (seen["width"], seen["overprinted"]) == (screen["width"], False), name
