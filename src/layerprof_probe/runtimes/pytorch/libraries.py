"""Records the oneDNN and MKL calls beneath PyTorch's operators, which those libraries print when asked."""

from __future__ import annotations

import os
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from ..shared.native_output import STDOUT, redirected_to

#: Linux's number, which Python's socket module does not name.
SO_TIMESTAMPNS = 35
_END = b"\0"


def available() -> bool:
    return sys.platform == "linux" and (torch.backends.mkldnn.is_available() or torch.backends.mkl.is_available())


@contextmanager
def recording(lines: list[tuple[int, str]]) -> Iterator[None]:
    """Appends each printed line with the time at which it was printed, which is just after its kernel ended.

    Standard output becomes a datagram socket, on which the system stamps each write. That places a kernel inside its
    operator with no hook on operators, which would change the path that they take.
    """
    writer, reader = socket.socketpair(type=socket.SOCK_DGRAM)
    reader.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)

    def collect() -> None:
        while True:
            text, stamps, _, _ = reader.recvmsg(65536, 64)
            if text == _END:
                return
            if stamps:
                seconds, nanoseconds = struct.unpack("ll", stamps[0][2])
                lines.append((seconds * 10**9 + nanoseconds, text.decode(errors="replace")))

    collector = threading.Thread(target=collect, daemon=True)
    collector.start()
    with writer, reader, ExitStack() as stack:
        stack.callback(collector.join)
        stack.callback(os.write, writer.fileno(), _END)
        stack.enter_context(redirected_to(STDOUT, writer.fileno()))
        for library in (torch.backends.mkldnn, torch.backends.mkl):
            if library.is_available():
                stack.enter_context(library.verbose(library.VERBOSE_ON))
        # MKL's first line takes milliseconds to prepare, which it would add to the model's first product.
        torch.ones(64, 64) @ torch.ones(64, 64)
        yield
