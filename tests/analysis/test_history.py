"""Which series a folder of runs gives, and the steps that are found in them."""

import numpy as np
import pytest

import socklab
from planted import nights_of, store, store_history
from socklab.api.reporting import gather


def nights(out, column, levels):
    """A run for each entry, which is the value of all five trials or a list of them."""
    for night, level in enumerate(levels):
        values = level if isinstance(level, list) else [level] * 5
        store(out, {"a": [{column: value} for value in values]}, night=night)


@pytest.mark.parametrize(
    ("column", "level"), [("lost", 500), ("loss_ratio", 0.02), ("sender_throttled_ns", 7e7)]
)
def test_a_step_up_from_zero_and_back_is_found(tmp_path, column, level):
    nights(tmp_path, column, [0] * 6 + [level] * 3 + [0] * 3)
    points = socklab.change_points(tmp_path, metrics=[column])[["before", "after", "state"]]
    assert points.values.tolist() == [
        [pytest.approx(level), 0, "improved"],
        [0, pytest.approx(level), "recovered"],
    ]


def test_a_few_stray_losses_are_no_step(tmp_path):
    nights(tmp_path, "lost", [0, 0, 0, [0, 1, 0, 0, 2], 0, 0, 0, 1])
    assert socklab.change_points(tmp_path, metrics=["lost"]).empty


@pytest.mark.parametrize(("column", "good", "bad"), [("lost", 0, 5000), ("rtt_max_ns", 300, 1800)])
def test_losses_and_maxima_in_a_minority_of_trials_make_a_step(tmp_path, column, good, bad):
    nights(tmp_path, column, [good] * 6 + [[good, bad, good, bad, good]] * 12)
    assert socklab.change_points(tmp_path, metrics=[column])["state"].tolist() == ["open"]


def test_the_survivors_of_a_bad_night_are_no_improvement(tmp_path):
    nights(tmp_path, "rtt_p99_ns", [900] * 6 + [[300, None, None, None, 300]] * 2)
    assert socklab.change_points(tmp_path).empty


def test_a_change_of_version_is_named_wherever_it_coincides_with_a_difference(tmp_path):
    figures = nights_of(np.random.default_rng(1), 16, repetitions=5, drift=0.005)
    figures[6:] *= 1.5
    figures[12:] *= 1.5
    runs = store_history(tmp_path, figures, lambda night: {"socklab": "1.0" if night < 6 else "1.1"})
    later, earlier = socklab.change_points(tmp_path, metrics="rtt_p50").fillna("").to_dict("records")
    assert (earlier["verdict"], earlier["socklab_change"], later["socklab_change"]) == (
        "worse",
        "1.0 → 1.1",
        "",
    )
    words = "socklab changed from version 1.0 to 1.1"
    across = socklab.compare(runs[5], runs[6])
    assert across.regressed and words in across.notes[0]
    assert words not in str(socklab.compare(runs[11], runs[12]).notes)
    assert words in str(gather([tmp_path]).change_points()[1][0].notes)
    history = socklab.history(tmp_path)
    assert history["socklab_version"].value_counts().to_dict() == {"1.0": 30, "1.1": 50}
    texts = socklab.plot_trend(history, "case0", "rtt_p50").axes[0].texts
    assert [text.get_text() for text in texts] == ["socklab 1.1"]
