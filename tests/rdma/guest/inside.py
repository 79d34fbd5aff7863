"""Runs in the guest. `serve PORT` starts commands; `add` and `remove` change SMC's enterprise id."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import sys
import threading

from channel import ERRORS, EXIT, INPUT, OUTPUT, START, frame, frames, in_thread


def serve(path):
    port = os.open(path, os.O_RDWR)
    turn = threading.Lock()
    running = {}

    def send(*parts):
        rest = frame(*parts)
        with turn:
            while rest:
                rest = rest[os.write(port, rest) :]

    def copy(command, kind, stream):
        while data := stream.read(1 << 15):
            send(command, kind, data)

    def follow(command, process):
        errors = in_thread(copy, command, ERRORS, process.stderr)
        copy(command, OUTPUT, process.stdout)
        errors.join()
        send(command, EXIT, b"%d" % process.wait())
        del running[command]

    send(0, START)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    for command, kind, data in frames(os.fdopen(port, "rb")):
        if kind == START:
            try:
                running[command] = subprocess.Popen(json.loads(data), bufsize=0, **pipes)
            except OSError as error:
                send(command, ERRORS, str(error).encode())
                send(command, EXIT, b"127")
            else:
                in_thread(follow, command, running[command])
        elif process := running.get(command):
            with contextlib.suppress(OSError):
                if kind != INPUT:
                    process.kill()
                elif data:
                    process.stdin.write(data)
                else:
                    process.stdin.close()


def _generic_netlink(family, command, attribute, text):
    """One request with one string attribute. Returns the first message of the answer."""
    request, acknowledge, error = 1, 4, 2
    value = text.encode() + b"\0"
    body = struct.pack("BBxxHH", command, 1, 4 + len(value), attribute) + value + bytes(-len(value) % 4)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 16) as netlink:
        netlink.send(struct.pack("IHHII", 16 + len(body), family, request | acknowledge, 1, 0) + body)
        answer = netlink.recv(1 << 16)
    kind, code = struct.unpack_from("4xH10xi", answer)
    if kind == error and code:
        raise OSError(-code, os.strerror(-code))
    return answer


def set_enterprise_id(verb):
    """What `smcr ueid` does. The numbers are those of <linux/genetlink.h> and <linux/smc.h>."""
    answer, place = _generic_netlink(0x10, 3, 2, "SMC_GEN_NETLINK"), 20
    while (attribute := struct.unpack_from("HHH", answer, place))[1] != 1:
        place += attribute[0] + -attribute[0] % 4
    _generic_netlink(attribute[2], {"add": 10, "remove": 11}[verb], 1, "SOCKLAB".ljust(32))


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        set_enterprise_id("add")
        serve(sys.argv[2])
    else:
        set_enterprise_id(sys.argv[1])
