"""The program through which ssh asks its questions. It runs in a process of its own, outside the package.

Arguments: the socket of a `Prompts`, who answers, the user's own program for that, and the question.
It prints the answer for ssh. If it fails instead, its caller kills ssh before that can send an empty one.
"""

import os
import re
import signal
import socket
import subprocess
import sys

TERMINAL, PROGRAM, NOBODY = "terminal", "program", "nobody"
QUESTION, NOTICE, UNANSWERED = b"q", b"n", b"u"


def _ask_at_terminal(terminal: int, question: str) -> bytes | None:
    if sys.platform == "win32":
        return None
    import termios

    before, during = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
    if "(yes/no" not in question:
        during[3] = during[3] & ~termios.ECHO | termios.ECHONL
    # Ctrl-Z would stop only socklab, and this process would take what is typed at the shell for the answer.
    # So that key ends the line instead, which cancels the question.
    keys = during[6]
    keys[termios.VEOL], keys[termios.VSUSP] = keys[termios.VSUSP], os.fpathconf(terminal, "PC_VDISABLE")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the echo comes back
    try:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, during)
        os.write(terminal, os.fsencode(f"\r{question}"))
        line = os.read(terminal, 4096)
        return line if line.endswith((b"\n", b"\r")) else None
    finally:
        termios.tcsetattr(terminal, termios.TCSANOW, before)


def _ask_program(program: str, question: str) -> bytes | None:
    done = subprocess.run([program, question], stdout=subprocess.PIPE)
    return None if done.returncode else done.stdout


def _is_for_a_key(question: str) -> bool:
    """The answer to such a question stays on this machine, and without one ssh goes on to the next key."""
    return question.startswith("Enter passphrase for")


def _may_be_empty(question: str) -> bool:
    """Some second factors only want the Enter key."""
    invites = re.search(r"\b(press|hit|empty|blank)\b", question, re.IGNORECASE)
    return bool(invites) and not re.search(r"password|\bpin\b", question, re.IGNORECASE)


def main(address: str, answerer: str, program: str, question: str) -> int:
    if sys.platform == "win32":
        return 1
    notice = os.environ.get("SSH_ASKPASS_PROMPT") == "none"  # such as "touch your key"
    confirmation = os.environ.get("SSH_ASKPASS_PROMPT") == "confirm"  # as for "AddKeysToAgent ask"
    if confirmation and answerer != PROGRAM:  # ssh never asks these at the terminal
        os.write(1, b"no")
        return 0
    if notice and answerer == PROGRAM:
        os.execvp(program, [program, question])
    if answerer == NOBODY and (notice or _is_for_a_key(question)):
        return 0
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(address)
        link.sendall(NOTICE if notice else QUESTION)
        turn, descriptors, _, _ = socket.recv_fds(link, 1, 1)
        if not turn:
            return 1
        if notice:
            os.write(descriptors[0], os.fsencode(f"\r{question}\n"))
            return 0
        answer = None
        if answerer == TERMINAL:
            answer = _ask_at_terminal(descriptors[0], question)
        elif answerer == PROGRAM:
            answer = _ask_program(program, question)
        if confirmation:  # The answer stays on this machine, and an empty one means yes.
            os.write(1, b"no" if answer is None else answer)
            return 0
        empty = not answer or answer[:1] in b"\r\n"
        if empty and not _is_for_a_key(question) and (answer is None or not _may_be_empty(question)):
            link.sendall(UNANSWERED)
            return 1
        os.write(1, answer or b"")
        return 0


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:5]))
    except OSError as error:
        sys.exit(f"cannot ask the user: {error}")
