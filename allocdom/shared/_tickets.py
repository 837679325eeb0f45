"""Descriptors on their way to another process. The sender leaves one with the broker, and sends a ticket for it."""

import errno
import hmac
import multiprocessing
import os
import socket
import subprocess
import time
from multiprocessing.spawn import get_executable
from typing import NamedTuple

from allocdom._core.base.forks import forks_held_off
from allocdom.shared import _broker
from allocdom.shared._broker import CLAIM, DEPOSIT, DONE, MESSAGE_BYTES, is_same_user
from allocdom.shared._segments import NO_DESCRIPTOR

_ATTEMPTS = 10


class Ticket(NamedTuple):
    broker_address: bytes
    secret: bytes


def _new_socket() -> socket.socket:
    new = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    new.setblocking(True)  # whatever socket.setdefaulttimeout says
    return new


def _broker_address() -> bytes:
    """The processes of one program share their key, and so their broker. The address is abstract: it leaves no file."""
    name = hmac.new(multiprocessing.current_process().authkey, b"allocdom broker %d" % os.geteuid(), "sha256")
    return b"\0allocdom-" + name.hexdigest()[:32].encode()


def _start_broker(address: bytes) -> None:
    # A child forked now would keep the address taken, with nobody to answer there.
    with forks_held_off, _new_socket() as listener:
        try:
            listener.bind(address)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return  # Another process is starting it.
        listener.listen(socket.SOMAXCONN)
        subprocess.run(
            [get_executable(), "-I", "-S", _broker.__file__, str(os.getpid())],
            cwd="/",
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of the reach of Ctrl-C, which the program may survive
            check=True,
        )


def _try_deposit(address: bytes, descriptor: int) -> bytes:
    """The broker's answer. It is empty if there is no broker yet, or if the broker is just ending."""
    parent = multiprocessing.parent_process()
    users = b"%d %d" % (os.getpid(), (parent and parent.pid) or os.getpid())
    with _new_socket() as connection:
        try:
            connection.connect(address)
            if not is_same_user(connection):
                raise PermissionError("another user's process has the address of the broker for shared memory")
            socket.send_fds(connection, [DEPOSIT + users], [descriptor])
            return connection.recv(MESSAGE_BYTES)
        except ConnectionError:
            return b""


def deposit(descriptor: int) -> Ticket:
    """The file stays open until the ticket is claimed, or at least until this process and its parent have ended."""
    address = _broker_address()
    for attempt in range(_ATTEMPTS):
        answer = _try_deposit(address, descriptor)
        if answer.startswith(DONE):
            return Ticket(address, answer[1:])
        if answer:
            raise OSError(errno.EMFILE, f"too many shared buffers are on their way, and {NO_DESCRIPTOR}")
        time.sleep(0.01 * attempt)
        _start_broker(address)
    raise ConnectionError("the broker for shared memory does not answer")


def claim(ticket: Ticket) -> int:
    """A descriptor that the caller must close."""
    with _new_socket() as connection:
        try:
            connection.connect(ticket.broker_address)
            connection.send(CLAIM + ticket.secret)
            answer, descriptors, _, _ = socket.recv_fds(connection, MESSAGE_BYTES, 1)
        except ConnectionError:
            answer = b""
    if answer != DONE:
        raise FileNotFoundError("it has been received before, or its sender and the sender's parent have both ended")
    if not descriptors:
        raise OSError(errno.EMFILE, NO_DESCRIPTOR)
    return descriptors[0]
