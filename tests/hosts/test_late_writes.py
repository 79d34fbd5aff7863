"""A command may end while its input is on the way."""

import threading

from lab import wait_until
from socklab.hosts import open_hosts


class PausingLock:
    """Holds this thread up once, just after it has freed the lock."""

    def __init__(self, lock, pause):
        self.acquire, self._lock, self._pauses = lock.acquire, lock, {threading.current_thread(): pause}

    def release(self):
        self._lock.release()
        self._pauses.pop(threading.current_thread(), lambda: None)()


def test_a_write_that_the_end_of_its_command_overtakes_leaves_the_connection_alone(bare_lab):
    a = bare_lab.add_host("a")
    with open_hosts(["a"], bare_lab.inventory) as hosts:
        connection = hosts["a"].access.connection
        channel = connection.spawn(f"until test -e {a.home}/end; do :; done")._channel

        def let_it_end():
            (a.home / "end").touch()
            wait_until(lambda: channel.closed)
            assert connection.alive()  # so the close has been answered, and sshd has freed the channel
            assert connection.alive()

        channel.lock = PausingLock(channel.lock, let_it_end)
        channel.send(b"late")
        assert connection.spawn("echo still here").read() == b"still here\n"
