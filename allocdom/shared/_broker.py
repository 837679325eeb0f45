"""A small process that holds memory files from when they are sent until they are received, so that the sender may exit.

It runs as a script, with its listening socket as standard input, and imports nothing but the standard library. Each
connection makes one request:

- DEPOSIT, the ids of the processes to outlive, and a descriptor. The answer is DONE and a ticket.
- CLAIM and a ticket. The answer is DONE and the descriptor.
"""

import contextlib
import os
import resource
import selectors
import socket
import struct
import sys
import time
from collections import Counter

DEPOSIT, CLAIM, DONE, REFUSED = b"D", b"C", b"+", b"-"
MESSAGE_BYTES = 64

_POLL_SECONDS = 0.1
_SPARE_DESCRIPTORS = 16


def is_same_user(connection: socket.socket) -> bool:
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())


def _is_running(process_id: int) -> bool:
    try:
        with open(f"/proc/{process_id}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] != b"Z"
    except OSError as error:
        return not isinstance(error, (FileNotFoundError, ProcessLookupError))


class _Broker:
    def __init__(self, users: set[int], capacity: int) -> None:
        self.users, self.capacity = users, capacity
        # A file is known by its inode. It has one descriptor here, however many of its views are on their way.
        self.descriptors: dict[int, int] = {}
        self.files_by_ticket: dict[bytes, int] = {}
        self.ticket_counts = Counter[int]()

    def deposit(self, connection: socket.socket, users: bytes, descriptor: int) -> None:
        file, ticket = os.fstat(descriptor).st_ino, os.urandom(16)
        if file not in self.descriptors:
            if len(self.descriptors) >= self.capacity:
                connection.send(REFUSED)
                return
            self.descriptors[file] = os.dup(descriptor)
        self.users.update(int(user) for user in users.split() if user.isdigit())
        self.files_by_ticket[ticket] = file
        self.ticket_counts[file] += 1
        connection.send(DONE + ticket)

    def claim(self, connection: socket.socket, ticket: bytes) -> None:
        file = self.files_by_ticket.pop(ticket)
        try:
            socket.send_fds(connection, [DONE], [self.descriptors[file]])
        finally:
            self.ticket_counts[file] -= 1
            if not self.ticket_counts[file]:
                del self.ticket_counts[file]
                os.close(self.descriptors.pop(file))

    def answer(self, connection: socket.socket) -> None:
        request, descriptors, _, _ = socket.recv_fds(connection, MESSAGE_BYTES, 1)
        try:
            if request[:1] == DEPOSIT and descriptors and is_same_user(connection):
                self.deposit(connection, request[1:], descriptors[0])
            elif request[:1] == CLAIM and request[1:] in self.files_by_ticket:
                self.claim(connection, request[1:])
            else:
                connection.send(REFUSED)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def serve(self, listener: socket.socket) -> None:
        selector, next_poll = selectors.DefaultSelector(), 0.0
        selector.register(listener, selectors.EVENT_READ)
        while self.users:
            for key, _ in selector.select(_POLL_SECONDS):
                with contextlib.suppress(OSError):  # A client that has gone concerns no other.
                    if key.fileobj is listener:
                        connection, _ = listener.accept()
                        selector.register(connection, selectors.EVENT_READ, connection)
                    else:
                        with selector.unregister(key.fileobj).data as connection:
                            self.answer(connection)
            if time.monotonic() > next_poll:
                self.users, next_poll = set(filter(_is_running, self.users)), time.monotonic() + _POLL_SECONDS


if __name__ == "__main__" and os.fork() == 0:  # The fork spares the starter a child that it would have to wait for.
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    _Broker({int(sys.argv[1])}, most_descriptors - _SPARE_DESCRIPTORS).serve(socket.socket(fileno=0))
