"""Real servers and proxies for tests: their commands, and a way to run them beside socklab."""

import contextlib
import random
import shlex
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

from lab.tools import tool
from lab.waiting import wait_until

SOCAT = "TCP-LISTEN:{port},bind={address},fork,nodelay,backlog=128"
_MISBEHAVING = Path(__file__).with_name("misbehaving.py").read_text()


def redis():
    program = tool("redis-server", "redis-server", "redis-tools")
    return f"{program} --bind {{address}} --port {{port}} --dir {{scratch}} --save '' --protected-mode no"


def nginx(server='return 200 "hello";', http="access_log off;", top="daemon off;"):
    folders = "".join(
        f"{kind}_temp_path temp; " for kind in ("client_body", "fastcgi", "proxy", "scgi", "uwsgi")
    )
    site = f"listen {{address}}:{{port}}; location / {{ {server} }}"
    text = f"{top} pid pid; events {{}} http {{ {folders} {http} server {{ {site} }} }}"
    program = tool("nginx", "nginx-light")
    return f"cat >{{scratch}}/conf <<'END'\n{text}\nEND\nexec {program} -e stderr -p {{scratch}} -c conf"


def limited_nginx(form=lambda server, http: nginx(server, f"access_log off; {http}")):
    """It lets 2,000 requests a second through, after a burst. `return` would answer before the limit acts."""
    zone = "limit_req_zone $server_port zone=all:1m rate=2000r/s;"
    return form(server="limit_req zone=all burst=400 delay=200; empty_gif;", http=zone)


def misbehaving(kind, *, tls=False, python=sys.executable):
    pair = "{tls_cert} {tls_key}" if tls else ""
    return f"exec {python} -I -S - {kind} {{address}} {{port}} {pair} <<'END'\n{_MISBEHAVING}\nEND"


def haproxy(mode="tcp"):
    text = (
        f"listen front\n mode {mode}\n timeout connect 30s\n timeout client 60s\n timeout server 60s\n"
        " bind {address}:{port}\n server back {target_address}:{target_port}"
    )
    return f"cat >{{scratch}}/conf <<END\n{text}\nEND\nexec {tool('haproxy')} -db -f {{scratch}}/conf"


def datagram_echo():
    """socat's pipe would join datagrams that are in flight together."""
    script = (
        "import socket, sys; s = socket.socket(type=socket.SOCK_DGRAM); "
        "s.bind((sys.argv[1], int(sys.argv[2]))); [s.sendto(*s.recvfrom(4096)) for _ in iter(int, 1)]"
    )
    return f"{sys.executable} -c '{script}' {{address}} {{port}}"


def socat_echo(transport="tcp"):
    listen = SOCAT if transport == "tcp" else "UDP-LISTEN:{port},bind={address}"
    return f"{tool('socat')} -b 4096 {listen} PIPE"


def socat_proxy(transport="tcp"):
    if transport == "udp":
        return f"{tool('socat')} UDP-LISTEN:{{port}},bind={{address}} UDP:{{target_address}}:{{target_port}}"
    return f"{tool('socat')} -t 30 {SOCAT} TCP:{{target_address}}:{{target_port}},nodelay"


def free_port():
    """It lies below the ports that the kernel or an agent may give to another test before it is used."""
    for port in random.SystemRandom().sample(range(10_000, 20_000), 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free on loopback")


@contextlib.contextmanager
def running(command, folder, prefix="", address="127.0.0.1"):
    """Runs such a command on loopback, and gives its process and its address."""
    port = free_port()
    for name, value in (("address", address), ("port", port), ("scratch", shlex.quote(str(folder)))):
        command = command.replace(f"{{{name}}}", str(value))

    def listens():
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            return probe.connect_ex((address, port)) == 0

    line = command if "\n" in command else f"exec {command}"
    with subprocess.Popen([*prefix.split(), "sh", "-c", line], stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(listens)
            yield process, f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        finally:
            process.terminate()


@contextlib.contextmanager
def scripted(serve):
    """A server that calls `serve(connection)` for each connection. Gives its address."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(OSError):
                serve(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def requests_on(connection, protocol):
    """Yields once for each default request of that protocol."""
    end, pending = b"\r\n\r\n" if protocol == "http" else b"PING\r\n", b""
    while piece := connection.recv(65536):
        *whole, pending = (pending + piece).split(end)
        yield from whole
