"""MinIO on loopback, behind a proxy that delays requests and drops connections."""

import os
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import s3fs

USER, PASSWORD = "l3-tests", "l3-tests-password"


def options_for(port):
    address = f"http://127.0.0.1:{port}"
    return dict(key=USER, secret=PASSWORD, endpoint_url=address, client_kwargs={"region_name": "us-east-1"})


@contextmanager
def serve(shards, folder):
    """Serves the shards at s3://data/shards from a copy in `folder`, and yields the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = dict(
        MINIO_ROOT_USER=USER, MINIO_ROOT_PASSWORD=PASSWORD, MINIO_UPDATE="off", MINIO_BROWSER="off"
    )
    command = [
        "minio",
        "server",
        "--quiet",
        "--address",
        f"127.0.0.1:{port}",
        "--certs-dir",
        f"{folder}/certs",
    ]
    with subprocess.Popen([*command, f"{folder}/data"], env={**os.environ, **settings}) as server:
        try:
            files, deadline = s3fs.S3FileSystem(**options_for(port)), time.monotonic() + 60
            while True:
                try:
                    files.mkdir("data")
                    break
                except Exception:
                    if time.monotonic() > deadline or server.poll() is not None:
                        raise
                    time.sleep(0.2)
            files.put(f"{shards}/", "data/shards/", recursive=True)
            yield port
        finally:
            server.kill()


class Proxy:
    """Holds each request for `delay` seconds. Of every `drop_every` requests, it cuts one answer short."""

    def __init__(self, port, delay=0.0):
        self.delay, self.drop_every = delay, 0
        self.requests = self.dropped = self.waiting = self.most_waiting = 0
        self._lock, self._server_port = threading.Lock(), port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            server, cut = socket.create_connection(("127.0.0.1", self._server_port)), threading.Event()
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for way in (self._pass_requests, self._pass_answers):
                threading.Thread(target=way, args=(client, server, cut), daemon=True).start()

    def _pass_requests(self, client, server, cut):
        # A request has no body here, so it comes in one piece.
        with suppress(OSError), server:
            while request := client.recv(1 << 16):
                with self._lock:
                    self.requests += 1
                    self.waiting += 1
                    self.most_waiting = max(self.most_waiting, self.waiting)
                    if self.drop_every and self.requests % self.drop_every == 0:
                        self.dropped += 1
                        cut.set()
                time.sleep(self.delay)
                with self._lock:
                    self.waiting -= 1
                server.sendall(request)
            server.shutdown(socket.SHUT_RDWR)

    def _pass_answers(self, client, server, cut):
        buffer = memoryview(bytearray(1 << 20))
        with suppress(OSError), client:
            while (length := server.recv_into(buffer)) and not cut.is_set():
                client.sendall(buffer[:length])
            client.sendall(buffer[: length // 2])
            client.shutdown(socket.SHUT_RDWR)
