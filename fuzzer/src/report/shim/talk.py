"""Starts a program, and sends it the messages of a file one at a time, on loopback.

usage: talk.py --serve|--connect tcp:PORT|udp:PORT|unix:PATH FILE COMMAND...
"""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path

PAUSE = 0.2
PATIENCE = 10


def call(transport: str, place: str) -> socket.socket:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            if transport == "tcp":
                return socket.create_connection(("localhost", int(place)))
            line = socket.socket(socket.AF_UNIX)
            line.connect(place)
            return line
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(PAUSE)


def hear(line: socket.socket) -> bool:
    """Reads until a pause. Returns whether the connection is still open."""
    line.settimeout(PAUSE)
    try:
        while line.recv(1 << 16):
            pass
    except OSError as error:
        return isinstance(error, socket.timeout)
    return False


def on_streams(own: socket.socket | None, transport: str, place: str, messages: list[bytes]) -> None:
    while messages:
        with own.accept()[0] if own else call(transport, place) as line:
            while hear(line) and messages and (message := messages.pop(0)):
                line.sendall(message)
            with contextlib.suppress(OSError):
                line.shutdown(socket.SHUT_WR)
            hear(line)


def on_datagrams(own: socket.socket | None, place: str, messages: list[bytes]) -> None:
    line = own or socket.socket(type=socket.SOCK_DGRAM)
    address = line.recvfrom(1 << 16)[1] if own else ("127.0.0.1", int(place))
    time.sleep(0 if own else 5 * PAUSE)
    for message in messages:
        line.sendto(message[:65507], address)
        hear(line)


def main() -> int:
    role, endpoint, file, *command = sys.argv[1:]
    transport, place = endpoint.split(":", 1)
    messages = Path(file).read_bytes().split(b"<|next|>")[:256]
    own = None
    if role == "--connect":
        own = socket.socket(type=socket.SOCK_DGRAM if transport == "udp" else socket.SOCK_STREAM)
        own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        own.settimeout(PATIENCE)
        own.bind(("127.0.0.1", int(place)))
        if transport == "tcp":
            own.listen()
    program = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    try:
        if transport == "udp":
            on_datagrams(own, place, messages)
        else:
            on_streams(own, transport, place, messages)
    except OSError as error:
        print(f"The conversation ended early: {error}", file=sys.stderr)
    try:
        status = program.wait(10 * PAUSE)
    except subprocess.TimeoutExpired:
        print("The conversation is over, and the program is still running.", file=sys.stderr)
        program.kill()
        return 0
    if status < 0:
        print(f"The program was ended by signal {-status}.", file=sys.stderr)
    return 128 - status if status < 0 else status


sys.exit(main())
