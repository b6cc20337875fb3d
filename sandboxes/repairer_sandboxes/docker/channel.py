"""A container's attached streams."""

import socket
import struct
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from repairer_sandboxes.protocol import SandboxLayout

if TYPE_CHECKING:
    from docker import DockerClient

_HEADER = struct.Struct(">BxxxI")  # The stream, then the payload's length.
_STDERR = 2
_SEND_SECONDS = 120


class ContainerChannel:
    def __init__(self, client: "DockerClient", container: str, layout: SandboxLayout) -> None:
        self.layout = layout
        self._client, self.container = client, container
        self._lock = threading.Lock()
        self._closed = False
        self._buffer = bytearray()
        self._stderr = b""
        self._attached: Any = None
        self._socket: Any = None

    def open(self) -> None:
        # Attached before the start, since output that arrives with the headers is lost.
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        self._attached = self._client.api.attach_socket(self.container, params=streams)
        self._socket = getattr(self._attached, "_sock", self._attached)
        self._client.api.start(self.container)

    def send(self, data: bytes) -> None:
        self._socket.settimeout(_SEND_SECONDS)
        self._socket.sendall(data)

    def receive(self, seconds: float) -> bytes:
        while not (output := self._unframe()):
            try:
                self._socket.settimeout(seconds)
                chunk = self._socket.recv(1 << 18)
            except TimeoutError:
                raise
            except OSError:
                return b""
            if not chunk:
                return b""
            self._buffer += chunk
        return output

    def complaints(self) -> str:
        return self._stderr.decode(errors="replace")

    def close(self) -> None:
        import docker

        with self._lock:
            if self._closed:
                return
            self._closed = True
            if self._socket is not None:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
            with suppress(docker.errors.DockerException, OSError):
                try:
                    self._client.api.remove_container(self.container, force=True, v=True)
                except docker.errors.APIError:  # The daemon is already removing it.
                    self._client.api.wait(self.container, timeout=10, condition="removed")
            if self._socket is not None:
                # The response first: it complains if it finds its socket closed.
                for part in (getattr(self._attached, "_response", None), self._socket):
                    with suppress(AttributeError, OSError, ValueError):
                        part.close()  # type: ignore[union-attr]
            self._client.close()

    def _unframe(self) -> bytes:
        output = bytearray()
        while len(self._buffer) >= _HEADER.size:
            stream, size = _HEADER.unpack_from(self._buffer)
            end = _HEADER.size + size
            if len(self._buffer) < end:
                break
            if stream == _STDERR:
                self._stderr = (self._stderr + self._buffer[_HEADER.size : end])[-2000:]
            else:
                output += self._buffer[_HEADER.size : end]
            del self._buffer[:end]
        return bytes(output)
