import signal
import tempfile
from pathlib import Path

import hypothesis
import pytest

from lab.fixtures import bare_lab, containers, lab, rack, ssh_lab  # noqa: F401
from lab.quota import limited_cgroup  # noqa: F401
from lab.trials import a_to_b, idle, in_turns, local, local_with, needs, roomy, trial  # noqa: F401
from socklab.secrecy.values import SEEN

# It draws the same examples each time, and neither a deadline nor a health check looks at the clock.
hypothesis.settings.load_profile("ci")


@pytest.fixture(scope="session", autouse=True)
def private_host_lock():
    """Tests neither wait for a real run on this machine, nor hold one up."""
    with tempfile.TemporaryDirectory(prefix="socklab-lock-") as folder, pytest.MonkeyPatch.context() as patch:
        lock = Path(folder, "lock")
        lock.touch()
        lock.chmod(0o666)  # a lab's hosts may log in as another user
        lock.parent.chmod(0o755)
        patch.setenv("SOCKLAB_LOCK", str(lock))
        yield lock


@pytest.fixture(scope="session", autouse=True)
def private_build_cache():
    """Tests neither find the user's builds, nor push them out."""
    with (
        tempfile.TemporaryDirectory(prefix="socklab-builds-") as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SOCKLAB_BUILD_CACHE", folder)
        yield


@pytest.fixture(autouse=True)
def no_earlier_secrets():
    """A secret such as "secret" would be taken out of the reports that later tests read."""
    SEEN.clear()


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
