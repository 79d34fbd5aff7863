"""Opening one paramiko transport: the socket or proxy, the host key, and the user's keys."""

from __future__ import annotations

import contextlib
import logging
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable

import paramiko
from paramiko.ssh_exception import IncompatiblePeer

from socklab.errors import HostError
from socklab.hosts.access.process import READ_SIZE, Tail, deadline
from socklab.hosts.access.shell import LoginRefused, NeedsSystemSsh
from socklab.hosts.access.ssh import mux
from socklab.hosts.access.ssh.askpass import NOBODY
from socklab.hosts.access.ssh.config import ANSWER_TIMEOUT_S, SshConfig
from socklab.hosts.access.ssh.failures import UNATTENDED, explain_proxy, not_forwarded
from socklab.hosts.access.ssh.known_hosts import KnownHost
from socklab.hosts.access.ssh.paramiko_calls import T, call_apart
from socklab.hosts.access.ssh.private_keys import Keys
from socklab.hosts.access.ssh.prompts import PROMPT_TIMEOUT_S, Prompts, private_folder, who_answers
from socklab.hosts.access.step_log import step

SSH_ERRORS = (paramiko.SSHException, OSError, EOFError)

_log = logging.getLogger(__name__)

# Without a handler, paramiko prints a traceback for every dropped connection.
_PARAMIKO_LOG = "paramiko.socklab"
logging.getLogger(_PARAMIKO_LOG).addHandler(logging.NullHandler())


class WantsPassword(LoginRefused):
    """The keys were not enough, but the system's ssh could ask the user for what the server wants."""


class _Transport(paramiko.Transport):
    farewell = ""
    """The reason that the server gave for disconnecting, which paramiko itself only logs."""

    def _parse_disconnect(self, message: paramiko.Message) -> None:
        message.get_int()
        self.farewell = message.get_string().decode(errors="replace")


class Login:
    """A logged-in transport, and the tunnel or the proxy command that carries it."""

    def __init__(self, config: SshConfig, via: str | None, known: KnownHost, keys: Keys) -> None:
        """`via` is the control socket of the jump host."""
        self._proxy: subprocess.Popen[bytes] | None = None
        self._proxy_errors: Tail | None = None
        self._tunnel: socket.socket | None = None
        self._asking = threading.Lock()
        with step(_log, f"ssh {config.name}: logging in with paramiko"), contextlib.ExitStack() as stack:
            prompts = None
            if via:
                self._socket = self._open_tunnel(config, via)
            elif config.proxy_command:
                folder = private_folder()
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                prompts = stack.enter_context(contextlib.closing(Prompts(config, folder)))
                self._socket = self._start_proxy(config.proxy_argv(), prompts)
            else:
                self._socket = _connect(config)
            self.transport = _Transport(self._socket)
            self.transport.set_log_channel(_PARAMIKO_LOG)
            try:
                self._handshake(config, known, prompts)
                with deadline(60, self.close):
                    self._authenticate(config, keys)
            except BaseException:
                self.close()
                raise

    def _open_tunnel(self, config: SshConfig, via: str) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                self._tunnel = mux.open_tunnel(via, config.host, config.port, theirs, config.timeout_s)
            except HostError as error:
                ours.close()
                if isinstance(error, mux.ServerRefused):
                    raise not_forwarded(config) from None
                raise HostError(f"cannot reach {config.host} through its jump host: {error}") from None
        return ours

    def _start_proxy(self, argv: list[str], prompts: Prompts) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                self._proxy = subprocess.Popen(
                    argv,
                    bufsize=0,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    env=prompts.environment,
                    start_new_session=True,
                )
            except OSError as error:
                ours.close()
                raise NeedsSystemSsh(f"the proxy command did not start: {error}") from None
        errors = self._proxy.stderr
        assert errors
        self._proxy_errors = Tail(lambda: errors.read(READ_SIZE), errors.close)
        return ours

    def _handshake(self, config: SshConfig, known: KnownHost, prompts: Prompts | None) -> None:
        options = self.transport.get_security_options()
        for ours, theirs in (
            ("ciphers", "ciphers"),
            ("digests", "macs"),
            ("kex", "kexalgorithms"),
            ("key_types", "hostkeyalgorithms"),
        ):
            allowed = {name.removesuffix("@libssh.org") for name in config.get(theirs).split(",")}
            names = [name for name in getattr(options, ours) if name.removesuffix("@libssh.org") in allowed]
            if ours == "key_types":  # the kinds on record come first
                names.sort(key=lambda name: ("ssh-rsa" if "rsa" in name else name) not in known.kinds())
            setattr(options, ours, names)
        timeout_s = PROMPT_TIMEOUT_S if prompts and prompts.answerer != NOBODY else config.timeout_s
        self.transport.banner_timeout = self.transport.handshake_timeout = 2 * timeout_s
        began = time.monotonic()
        try:
            with deadline(timeout_s, self.close):
                self.transport.start_client()
                key = self.transport.get_remote_server_key()
        except SSH_ERRORS as error:
            remedy = f"check that `{config.command}` works"
            if time.monotonic() - began >= timeout_s:
                raise HostError(f"no SSH server answered within {timeout_s} s; {remedy}") from None
            if isinstance(error, IncompatiblePeer) or self.transport.remote_version:
                raise NeedsSystemSsh(f"paramiko's handshake failed: {error}") from None
            if prompts and self._proxy and self._proxy_errors:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._proxy.wait(ANSWER_TIMEOUT_S)
                said = self._proxy_errors.text()
                prompts.close()
                raise explain_proxy(said, self._proxy.returncode, config, prompts) from None
            raise HostError(
                "the SSH server closed the connection without a greeting, as it does for a while after "
                f"failed logins; {remedy}"
            ) from None
        known.check(key.get_name(), key.get_base64(), key.fingerprint)

    def _authenticate(self, config: SshConfig, keys: Keys) -> None:
        user, refused = config.get("user"), False
        methods = ["publickey"]
        with contextlib.suppress(*SSH_ERRORS), contextlib.closing(keys.offered()) as offered:
            try:  # as ssh does, ask first what the server takes, which does not count against MaxAuthTries
                methods = self.transport.auth_none(user)
            except paramiko.BadAuthenticationType as answer:
                methods = answer.allowed_types
            except paramiko.AuthenticationException:
                pass
            for key in offered:
                if self.transport.is_authenticated() or "publickey" not in methods:
                    break
                try:
                    methods = self.transport.auth_publickey(user, key)
                except paramiko.BadAuthenticationType as answer:
                    methods = answer.allowed_types
                except paramiko.AuthenticationException:
                    pass
                except paramiko.SSHException as error:
                    if isinstance(key, paramiko.AgentKey) and "signing" in str(error):
                        raise _not_signed(key, refused=refused) from None
                    raise
                refused = refused or self.transport.is_active()
        if self.transport.is_authenticated():
            return
        refused = refused or "authentication failures" in self.transport.farewell
        if not (refused or self.transport.is_active()):
            raise HostError(f"the connection ended during the login; check that `{config.command}` works")
        message = f"the login was refused; check that `{config.command}` works"
        if who_answers(config) == NOBODY:
            raise LoginRefused(f"{message}, then {UNATTENDED}")
        if self.transport.is_active() and config.allows_question(methods):
            raise WantsPassword(f'{message}, then remove client = "paramiko" from the inventory')
        raise LoginRefused(message)

    def call(self, call: Callable[[], T], within_s: float) -> T:
        """Drops the connection if the call lasts longer. Several of paramiko's calls have no timeout."""
        try:
            return call_apart(call, within_s)
        except TimeoutError:
            self.close()
            raise

    def answers(self, within_s: float) -> bool:
        """Makes a round trip to sshd, and drops the connection if that fails."""
        with contextlib.suppress(*SSH_ERRORS):
            self.call(self._ask_for_an_answer, within_s)
        return self.transport.is_active()

    def _ask_for_an_answer(self) -> None:
        with self._asking:
            self.transport.global_request("keepalive@openssh.com", wait=True)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes every thread that is blocked on it
        with contextlib.suppress(TimeoutError):
            call_apart(self.transport.close, ANSWER_TIMEOUT_S)
        self._socket.close()
        if self._tunnel:
            self._tunnel.close()
        if self._proxy:
            self._proxy.terminate()
            try:
                self._proxy.wait(1)
            except subprocess.TimeoutExpired:
                self._proxy.kill()
                self._proxy.wait()


def _not_signed(key: paramiko.PKey, *, refused: bool) -> HostError:
    """The system's ssh may still get in, but gets its turn only if the server has refused no key yet."""
    reason = f"ssh-agent does not let paramiko use the key {key.fingerprint}"
    if refused:
        return LoginRefused(f'a key was refused, and {reason}; set client = "system" in the inventory')
    return NeedsSystemSsh(reason)


def _connect(config: SshConfig) -> socket.socket:
    family = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}.get(config.get("addressfamily"), 0)
    failure: OSError | None = None
    try:
        for *_, address in socket.getaddrinfo(config.host, config.port, family, socket.SOCK_STREAM):
            try:
                link = socket.create_connection((str(address[0]), config.port), config.timeout_s)
            except OSError as error:
                failure = error
                continue
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each command waits 40 ms
            return link
    except (OSError, UnicodeError):
        raise HostError(
            f"the name {config.host} does not resolve, and is no alias of the SSH configuration; "
            "check its spelling, or name the inventory that defines it"
        ) from None
    raise HostError(
        f"cannot reach {config.host} port {config.port}: {failure and (failure.strerror or failure)}; "
        f"check that `{config.command}` works"
    )
