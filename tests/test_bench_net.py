"""`bench net`, against a client and a server that were written from the protocol's description."""

import json
import random
import re
import socket
import struct
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from support.agents import SANITIZED, agent
from support.qemu import wait_until

CLIENT, SERVER = b"rnetbench_magic_client", b"rnetbench_magic_server"
BRIEF = ("--runs", 1, "--warmup", 0, "-t", 0.1, "--json")


def payload(offset, size):
    return (bytes(range(256)) * (size // 256 + 2))[offset % 256 :][:size]


def exactly(connection, size):
    return b"".join(pieces(connection, size))


def pieces(connection, size=1 << 62):
    while size and (data := connection.recv(min(size, 65536))):
        size -= len(data)
        yield data


@contextmanager
def their_server(fault=None):
    """Gives its address, and a list of (command, buffer size, bytes that it checked or sent)."""
    served = []

    def converse(connection):
        assert exactly(connection, 22) == CLIENT
        connection.sendall(b"HTTP/1.1 400 Bad Request" if fault == "handshake" else SERVER)
        command, buffer = struct.unpack("<QQ", exactly(connection, 16))
        done = 0
        with suppress(ConnectionError):
            while command == 1 and (message := exactly(connection, 64)):
                connection.sendall(message)
                done += 64
            for data in pieces(connection) if command == 2 and fault != "death" else ():
                assert data == payload(done, len(data))
                done += len(data)
            while command == 3:
                size = random.randrange(1, buffer)
                connection.sendall(payload(done + (fault == "payload" and done > 5000), size))
                done += size
            if command == 4:
                (done,) = struct.unpack("<Q", exactly(connection, 8))
                connection.sendall(payload(0, done))
                assert not connection.recv(1)
        served.append((command, buffer, done))

    def serve(connection):
        with connection, suppress(struct.error, ConnectionError):
            converse(connection)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"localhost:{listener.getsockname()[1]}", served
        listener.shutdown(socket.SHUT_RDWR)


def test_our_client_works_with_their_server(cli):
    with their_server() as (address, served):
        cli("bench", "net", "-c", address, "-P", 3, "-b", 4096, *BRIEF, "-o", "saved")
        cli("bench", "net", "-c", address, "--flow-bytes", 70_000, "--flow-count", 5, *BRIEF)
        wait_until(lambda: len(served) == 12, "the server's account")
    assert sorted(each[:2] for each in served) == [
        (1, 4096), *[(2, 4096)] * 3, *[(3, 4096)] * 3, *[(4, 1024)] * 5
    ]  # fmt: skip
    trips, up, down = (
        row["runs"][0] for row in json.loads(Path("saved").read_text())["sides"][0]["rows"]
    )
    theirs = {n: sum(done for command, _, done in served if command == n) for n in range(1, 5)}
    assert (64 * trips["ops"], up["bytes"], 350_000) == (theirs[1], theirs[2], theirs[4])
    assert 0 < down["bytes"] <= theirs[3] + 3 * 4096


@pytest.mark.parametrize(
    ("fault", "said", "kept"),
    [
        ("handshake", "not a benchmark server", []),
        ("death", "closed the connection", ["round_trip"]),
        ("payload", "wrong byte at offset", ["round_trip", "client_to_server"]),
    ],
)
def test_a_bad_server_is_named_and_finished_rows_are_kept(cli, fault, said, kept):
    with their_server(fault) as (address, _):
        printed = cli("bench", "net", "-c", address, *BRIEF, status=1)
    assert said in printed.err
    assert [row["name"] for row in json.loads(printed.out or '{"results": []}')["results"]] == kept
    assert "Cannot connect" in cli("bench", "net", "-c", address, *BRIEF, status=1).err


@pytest.fixture
def connect(start):
    server = start("bench", "net", "-s", "-p", 0, "--agent", agent(*SANITIZED))
    listening = wait_until(lambda: re.search(r"on (\S+) port (\d+)", Path("log").read_text()), "it")
    assert listening[1] == "127.0.0.1"
    with ExitStack() as connections:

        def connect(*numbers):
            connection = connections.enter_context(socket.create_connection(listening.groups(), 20))
            if numbers:
                connection.sendall(CLIENT)
                assert b"".join(pieces(connection, 22)) == SERVER
                connection.sendall(struct.pack(f"<{len(numbers)}Q", *numbers))
            return connection

        yield connect
    assert server.poll() is None, Path("log").read_text()
    server.terminate()
    assert server.wait(timeout=30) == 0


def test_their_client_works_with_our_server(connect):
    echo = connect(1, 64)
    for message in (random.randbytes(64) for _ in range(50)):
        echo.sendall(message)
        assert b"".join(pieces(echo, 64)) == message
    upload = connect(2, 1024)
    upload.sendall(payload(0, 300_000))
    upload.shutdown(socket.SHUT_WR)
    assert upload.recv(1) == b""
    download = connect(3, 1024)
    assert b"".join(pieces(download, 300_000)) == payload(0, 300_000)
    download.shutdown(socket.SHUT_WR)
    assert sum(map(len, pieces(download))) < 1 << 30
    flow = connect(4, 1024, 70_000)
    assert b"".join(pieces(flow, 70_000)) == payload(0, 70_000)
    flow.settimeout(0.1)
    with pytest.raises(TimeoutError):
        flow.recv(1)  # It waits for our FIN.
    flow.settimeout(20)
    flow.shutdown(socket.SHUT_WR)
    assert flow.recv(1) == b""


def is_dropped(connection):
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def test_our_server_outlives_bad_clients_and_bounds_its_connections(connect):
    stranger = connect()
    stranger.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    liar = connect(2, 1024)
    liar.sendall(bytes([0, 1, 2, 9]))
    bad = [(0, 64), (5, 64), (1, 63), (2, 2**20 + 1), (4, 64, 1023), (4, 64, 2**24 + 1)]
    assert all(map(is_dropped, [stranger, liar, *(connect(*numbers) for numbers in bad)]))
    crowd = [connect(1, 64) for _ in range(120)] + [connect() for _ in range(20)]
    assert is_dropped(crowd[-1])
    wait_until(lambda: "too many" in Path("log").read_text(), "the server to say so")
    crowd[0].sendall(bytes(64))
    assert crowd[0].recv(64)
