"""One login by the system's ssh. The process runs no command itself, and shares its connection."""

from __future__ import annotations

import contextlib
import logging
import shlex
import shutil
import threading
import time
from pathlib import Path

from socklab.errors import HostError
from socklab.hosts.access.process import LocalProcess
from socklab.hosts.access.ssh.askpass import NOBODY
from socklab.hosts.access.ssh.config import SshConfig
from socklab.hosts.access.ssh.failures import explain
from socklab.hosts.access.ssh.prompts import PROMPT_TIMEOUT_S, Prompts, private_folder
from socklab.hosts.access.step_log import step

_log = logging.getLogger(__name__)

# These override a user's options for interactive logins.
_OVERRIDES = {
    "remotecommand": "none",
    "forkafterauthentication": "no",
    "permitlocalcommand": "no",
    "clearallforwardings": "yes",
    "controlmaster": "yes",
    "controlpersist": "no",
    "forwardagent": "no",
    "forwardx11": "no",
    "loglevel": "INFO",  # QUIET would hide why a login failed
}

# Arguments: the folder, then ssh. The end of the input, which comes even if socklab is killed, ends ssh and
# whatever ssh has started. The shell leads its own process group.
_ENDS_WITH_INPUT = (
    'exec 3<&0; { read -r _ <&3; rm -rf "$0"; kill -s TERM -- "-$$"; } >/dev/null 2>&1 & '
    'exec "$@" </dev/null 3<&-'
)


class Master:
    def __init__(self, config: SshConfig, via: str | None, *, jump: bool) -> None:
        """`via` is the control socket of the jump host. With `jump`, this host is itself used as one."""
        self.path = ""
        """The control socket, once `log_in` has been called."""
        self._config, self._via, self._jump = config, via, jump
        self._changing = threading.Lock()
        self._closed = False
        self._process: LocalProcess | None = None
        self._cleanup = contextlib.ExitStack()

    def log_in(self) -> None:
        try:
            with step(_log, f"ssh {self._config.name}: logging in with the system's ssh"):
                self._await_login(self._start())
        except BaseException:
            self.close()
            raise

    def _start(self) -> Prompts:
        with self._changing:
            if self._closed:
                raise HostError("the login was cancelled")
            folder = private_folder()
            self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            self.path = str(folder / "ssh")
            prompts = Prompts(self._config, folder)
            self._cleanup.callback(self._end, prompts)
            argv = ["sh", "-c", _ENDS_WITH_INPUT, str(folder), *self._argv(prompts)]
            self._process = LocalProcess(argv, prompts.environment)
            return prompts

    def _argv(self, prompts: Prompts) -> list[str]:
        config = self._config
        interval_s, count = config.keepalive
        # An older ssh neither prints nor accepts the options that it lacks.
        options = {key: value for key, value in _OVERRIDES.items() if key in config.options}
        options |= {"serveraliveinterval": str(interval_s), "serveralivecountmax": str(count)}
        if prompts.answerer == NOBODY:
            options["batchmode"] = "yes"
        if prompts.answerer == NOBODY or not config.proxy_command:  # a proxy may first wait for the user
            options["connecttimeout"] = str(config.timeout_s)
        if not self._jump:  # whatever the configuration says, a changed key is refused
            options["stricthostkeychecking"] = "accept-new" if config.takes_new_keys else "yes"
        if self._via:
            # Should the jump host's master be gone, `false` keeps this ssh from logging in there by itself.
            tunnel = ["ssh", "-F", "/dev/null", "-S", self._via.replace("%", "%%"), "-oProxyCommand=false"]
            tunnel += ["-W", f"[{config.host}]:{config.port}", "jump"]
            options["proxycommand"] = shlex.join(tunnel).replace("%", "%%")
        elif config.proxy_command:
            options["proxycommand"] = config.watched_proxy_command
        ours = ["-N", "-T", "-S", self.path, *(f"-o{key}={value}" for key, value in options.items())]
        return [config.program[0], *ours, *config.program[1:], *config.target]  # the first value counts

    def _await_login(self, prompts: Prompts) -> None:
        """ssh makes its control socket once it has logged in."""
        assert self._process
        began, said = time.monotonic(), ""
        while not Path(self.path).exists():
            timeout_s = PROMPT_TIMEOUT_S if prompts.asked else 4 * self._config.timeout_s
            if time.monotonic() - began > timeout_s:
                said = f"no answer within {timeout_s} s"
            if said or not self._process.running():
                said = said or self._process.stderr.text()
                self.close()
                raise explain(said, self._config, prompts)
            time.sleep(0.005)
        prompts.close()

    def running(self) -> bool:
        return bool(self._process and self._process.running() and Path(self.path).exists())

    def _end(self, prompts: Prompts) -> None:
        prompts.stop()
        if self._process:
            self._process.end_input()
            self._process.wait()
        prompts.close()

    def close(self) -> None:
        """Any thread may call it, also during the login."""
        with self._changing:
            self._closed = True
            self._cleanup.close()
