"""Mock shells that lack what a POSIX shell has, on a serial socket or behind a mock ssh."""

import os
import pty
import re
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

NULL_DEVICE = r"/dev/null"
HIGH_DESCRIPTORS = r"[3-9]>&[-0-9]|>&[3-9]"
# What each is replaced with, so that the host's shell fails where a small one would.
_FAILING = {NULL_DEVICE: "/no-such-folder/null", HIGH_DESCRIPTORS: ">/no-such-folder/descriptor"}


@contextmanager
def console(serve):
    """Gives the place of a socket, each of whose clients is handed to `serve` in turn."""

    def accept_each():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client, suppress(ConnectionError):
                    serve(client)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("console")
        listener.listen()
        thread = threading.Thread(target=accept_each, daemon=True)
        thread.start()
        try:
            yield "serial:console"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join(30)


def posix_shell_without(*lacks):
    """The host's sh on a terminal, on which NULL_DEVICE or HIGH_DESCRIPTORS are made to fail."""

    def serve(client):
        ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        shell = subprocess.Popen(["sh", "-i"], **streams, start_new_session=True)
        unfinished = b""
        try:
            while True:
                ready = select.select([client, ours], [], [])[0]
                if ours in ready:
                    client.sendall(os.read(ours, 4096))
                if client in ready:
                    if not (data := client.recv(4096)):
                        return
                    lines, newline, unfinished = (unfinished + data).rpartition(b"\n")
                    text = (lines + newline).decode()
                    for each in lacks:
                        text = re.sub(each, _FAILING[each], text)
                    os.write(ours, text.encode())
        finally:
            shell.kill()
            shell.wait()
            os.close(ours)
            os.close(theirs)

    return serve


class PlainShell:
    """Splits lines at spaces, and has no statuses. A line too long for it is run in pieces.

    `work SECONDS` waits. `tease SECONDS` first prints what looks like a prompt.
    """

    LONGEST = 60

    def __init__(self, *, drops_quotes=False, echoes=True, echoes_at_once=False):
        self.drops_quotes, self.echoes, self.echoes_at_once = drops_quotes, echoes, echoes_at_once
        self.ran = []

    def __call__(self, client):
        line = b""
        while byte := client.recv(1):
            if byte == b"\x15":
                line = b""
                continue
            if self.echoes:
                client.sendall(byte)
            line += byte
            if byte == b"\n" or len(line) == self.LONGEST:
                text = line.decode().replace("'", "") if self.drops_quotes else line.decode()
                self._run(client, text.split())
                # The prompt holds a number, so that no two are the same.
                client.sendall(f"{len(self.ran)} ready> ".encode())
                line = b""

    def _run(self, client, words):
        self.ran.append(words)
        match words:
            case ["echo", *rest]:
                client.sendall(" ".join(rest).encode())
                # A kernel echoes in its interrupt handler, in the middle of a program's output.
                if self.echoes_at_once and select.select([client], [], [], 0.02)[0]:
                    client.sendall(client.recv(4, socket.MSG_PEEK))
                client.sendall(b"\r\n")
            case ["work" | "tease" as name, seconds]:
                client.sendall(b"7 ready> " if name == "tease" else b"")
                time.sleep(float(seconds))
                client.sendall(b"worked\r\n")
            case [name, *_]:
                client.sendall(f"cannot run {name}\r\n".encode())


_SSH = """
import os, select, subprocess, sys
from pathlib import Path

path = next(each for each in sys.argv if each.startswith("ControlPath=")).partition("=")[2]
with open("connections", "a") as log:
    print(path, file=log)
owner = Path(path + ".input")
if ONE_INPUT:
    owner.write_text(str(os.getpid()))
command = sys.argv[-1].replace("/dev/null", "/no-such-folder/null")
shell = subprocess.Popen(["sh", "-c", command], stdin=subprocess.PIPE, bufsize=0)
while shell.poll() is None:
    is_ready = select.select([0], [], [], 0.01)[0]
    if ONE_INPUT and owner.read_text() != str(os.getpid()):
        break
    if is_ready and not shell.stdin.write(os.read(0, 4096)):
        break
shell.stdin.close()
sys.exit(shell.wait())
"""


def install_ssh(monkeypatch, *, one_input):
    """Puts a mock ssh on the PATH, whose guest has no /dev/null and a `uname` without flags.

    With `one_input`, each command closes the standard input of the one before it on its connection.
    The file `connections` gets a line for each command, which names its connection.
    """
    folder = Path("bin").absolute()
    folder.mkdir()
    scripts = {
        "ssh": f"#!{sys.executable} -S\nONE_INPUT = {one_input}\n{_SSH}",
        "uname": "#!/bin/sh\necho Small OS\n",
    }
    for name, text in scripts.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return "ssh://mock"
