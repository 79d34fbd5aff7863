"""Frames between this machine and the guest. As a program: `channel.py SOCKET ARGV...` runs ARGV there."""

import contextlib
import json
import os
import socket
import struct
import sys
import threading

START, INPUT, KILL, OUTPUT, ERRORS, EXIT = range(6)
_HEAD = struct.Struct("<IBI")


def frame(command, kind, data=b""):
    """An empty INPUT ends the input."""
    return _HEAD.pack(command, kind, len(data)) + data


def frames(stream):
    while len(head := stream.read(_HEAD.size)) == _HEAD.size:
        command, kind, size = _HEAD.unpack(head)
        yield command, kind, stream.read(size)


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _forward_input(relay):
    while data := os.read(0, 1 << 16):
        relay.sendall(frame(0, INPUT, data))
    relay.sendall(frame(0, INPUT))


def main(path, *argv):
    relay = socket.socket(socket.AF_UNIX)
    relay.connect(path)
    relay.sendall(frame(0, START, json.dumps(argv).encode()))
    in_thread(_forward_input, relay)
    for _, kind, data in frames(relay.makefile("rb")):
        if kind == EXIT:
            if (status := int(data)) < 0:
                os.kill(os.getpid(), -status)
            return status
        stream = sys.stdout if kind == OUTPUT else sys.stderr
        with contextlib.suppress(BrokenPipeError):  # as over SSH, the command outlives its reader
            stream.buffer.write(data)
            stream.flush()
    print("the guest is gone", file=sys.stderr)
    return 255


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
