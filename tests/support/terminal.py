"""A real terminal."""

import re
import subprocess
import uuid

from support.qemu import wait_until


class Tmux:
    """A shell in tmux."""

    def __init__(self, columns=200, lines=100):
        self._server = ["tmux", "-f", "/dev/null", "-L", uuid.uuid4().hex[:8]]
        size = "-x", str(columns), "-y", str(lines)
        self._tmux("new-session", "-d", *size, "PS1='$ ' exec bash --norc")

    def _tmux(self, *arguments):
        return subprocess.check_output([*self._server, *arguments], text=True, timeout=30)

    def keys(self, *keys):
        self._tmux("send-keys", *keys)

    def enter(self, line):
        self._tmux("send-keys", "-l", line)
        self.keys("Enter")

    @property
    def text(self):
        return self._tmux("capture-pane", "-pJ")

    @property
    def coloured_text(self):
        return self._tmux("capture-pane", "-pe")

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.text), pattern)

    def close(self):
        self._tmux("kill-server")
