"""Real servers on loopback."""

import base64
import email.utils
import http.client
import json
import logging
import os
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote


def free_port():
    return free_ports(1)[0]


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def s3_options(port):
    """With an endpoint and keys of its own, no client looks for credentials elsewhere."""
    client = {"region_name": "us-east-1"}
    return {
        "endpoint_url": f"http://127.0.0.1:{port}",
        "key": "test-key",
        "secret": "test-secret",
        "client_kwargs": client,
    }


@contextmanager
def process_serving(command, port, timeout=90, env=None):
    """Run a server until the block ends."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env)
    try:
        deadline = time.monotonic() + timeout
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start")
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def moto_server():
    """Gives the storage options of an S3 server."""
    port = free_port()
    with process_serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port):
        yield s3_options(port)


@contextmanager
def seaweed_server(weed, folder):
    """Gives the storage options of a SeaweedFS server, whose conditional writes are atomic, as moto's are not."""
    folder = Path(folder)
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = s3_options(ports["s3.port"])
    keys = {"accessKey": options["key"], "secretKey": options["secret"]}
    identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        *(weed, f"-logdir={folder}", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-volume.max=64", "-filer"),
        *("-s3", "-s3.ip.bind=127.0.0.1", f"-s3.config={folder / 's3.json'}"),
        *("-s3.port.iceberg=0", f"-s3.localSocket={folder / 's3'}", f"-filer.localSocket={folder / 'filer'}"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with process_serving(command, ports["s3.port"]):
        yield options


@contextmanager
def azurite_server(command):
    """Gives the storage options of Azure's own emulator, with an account that is made up."""
    port, key = free_port(), base64.b64encode(b"test-key").decode()
    arguments = ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence", "--silent"]
    arguments += ["--skipApiVersionCheck", "--disableTelemetry"]
    with process_serving([command, *arguments], port, env={**os.environ, "AZURITE_ACCOUNTS": f"account:{key}"}):
        yield {
            "connection_string": f"AccountName=account;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/account"
        }


@contextmanager
def ftp_server(folder, *, without=(), forbidden=(), encoding="utf8"):
    """Gives the URL of `folder`. The server lacks the commands `without`, and lets no one into `forbidden` folders."""
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()
        proto_cmds = {name: about for name, about in FTPHandler.proto_cmds.items() if name not in without}  # noqa: RUF012

    Handler.encoding = encoding
    Handler.authorizer.add_anonymous(str(folder))
    for name in forbidden:
        Handler.authorizer.override_perm("anonymous", str(Path(folder, name)), "", recursive=True)
    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    server, done = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop()), threading.Event()
    server.max_cons_per_ip = 6  # as public servers have

    def serve():
        while not done.is_set():
            server.ioloop.loop(0.02, blocking=False)
        server.close_all()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(serve)
        try:
            yield f"ftp://127.0.0.1:{server.address[1]}"
        finally:
            done.set()


@contextmanager
def sftp_server():
    """Gives the URL of this machine's root, and the storage options."""
    port = free_port()
    code = f"""import asyncio, asyncssh
class Server(asyncssh.SSHServer):
    password_auth_supported = lambda self: True
    validate_password = lambda self, name, password: (name, password) == ("me", "test-password")
async def main():
    keys = [asyncssh.generate_private_key("ssh-ed25519")]
    await asyncssh.listen("127.0.0.1", {port}, server_factory=Server, server_host_keys=keys, sftp_factory=True)
    await asyncio.Future()
asyncio.run(main())"""
    options = {"password": "test-password", "look_for_keys": False, "allow_agent": False}
    with process_serving([sys.executable, "-c", code], port):
        yield f"sftp://me@127.0.0.1:{port}", options


class _Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.fault = lambda method, path: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client may hang up once it has the bytes that it wanted."""


class FileServer(_Server):
    """Serves a folder over HTTP, and records each request as (method, path, bytes sent).

    `latency` is seconds added to each request. `fault` may map a request's method and path to an error status.
    `distort` may rewrite a reply's status, headers and body. With `indexes`, a folder is a page of links.
    A request whose URL lacks the `token` is forbidden.
    """

    def __init__(self, folder, *, latency=0.0, honour_ranges=True, indexes=False):
        super().__init__(_FileHandler)
        self.folder, self.latency, self.honour_ranges, self.indexes = Path(folder), latency, honour_ranges, indexes
        self.token = ""
        self.distort = lambda status, headers, body: (status, headers, body)


class S3Proxy(_Server):
    """Stands before the S3 server of `options`, and records each request as (method, path and query).

    `fault` may map a request to an error status in place of its effect, and `late_fault` to one after its effect.
    `self.options` lead through the proxy, with botocore's own retries off. `headers` are each request's, and
    `fault_headers` go with each error.
    """

    def __init__(self, options, *, honour_conditions=True):
        super().__init__(_ProxyHandler)
        self.upstream, self.honour_conditions = options["endpoint_url"].removeprefix("http://"), honour_conditions
        self.late_fault = lambda method, path: None
        self.headers, self.fault_headers = [], {}
        self.options = {**options, "endpoint_url": self.url, "config_kwargs": {"retries": {"total_max_attempts": 1}}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status, headers, body):
        self.send_response_only(status)
        headers = {"Content-Length": len(body), **headers}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
            self.close_connection |= len(body) != int(headers["Content-Length"])

    def log_message(self, *arguments):
        pass


class _ProxyHandler(_Handler):
    def do_GET(self):
        server, path = self.server, unquote(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append((self.command, path))
        server.headers.append(self.headers)
        if not (status := server.fault(self.command, path)):
            reply = self._forward(body)
            if not (status := server.late_fault(self.command, path)):
                return self.reply(*reply)
        code = {403: "AccessDenied", 409: "ConditionalRequestConflict", 501: "NotImplemented"}.get(
            status, "InternalError"
        )
        return self.reply(
            status, server.fault_headers, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
        )

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _forward(self, body):
        left_out = ("expect",) if self.server.honour_conditions else ("expect", "if-none-match")
        headers = {name: value for name, value in self.headers.items() if name.lower() not in left_out}
        with closing(http.client.HTTPConnection(self.server.upstream)) as connection:
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            kept = {name: value for name, value in response.getheaders() if name.lower() != "connection"}
            return response.status, {name.title(): value for name, value in kept.items()}, response.read()


class _FileHandler(_Handler):
    def do_GET(self):
        server, name = self.server, unquote(self.path.split("?")[0]).lstrip("/")
        time.sleep(server.latency)
        status = server.fault(self.command, name) or (403 if server.token not in self.path else None)
        status, headers, body = server.distort(*((status, {}, b"") if status else self._content(server.folder / name)))
        server.requests.append((self.command, name, len(body) if self.command == "GET" else 0))
        self.reply(status, headers, body)

    do_HEAD = do_GET

    def _content(self, path):
        if self.server.indexes and path.is_dir():
            links = (quote(item.name) + "/" * item.is_dir() for item in path.iterdir())
            return 200, {"Content-Type": "text/html"}, "".join(f'<a href="{link}">x</a>' for link in links).encode()
        if not path.is_file():
            return 404, {}, b""
        status = path.stat()
        size = status.st_size
        headers = {
            "ETag": f'"{status.st_mtime_ns:x}"',
            "Last-Modified": email.utils.formatdate(status.st_mtime, usegmt=True),
        }
        since = self.headers["If-Unmodified-Since"]
        if self.headers["If-Match"] not in (None, "*", headers["ETag"]) or (
            since and int(status.st_mtime) > email.utils.parsedate_to_datetime(since).timestamp()
        ):
            return 412, {}, b""
        match = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")) if self.server.honour_ranges else None
        if self.command == "HEAD":
            return 200, {**headers, "Content-Length": size}, b""
        if match is None:
            return 200, headers, path.read_bytes()
        start = int(match[1]) if match[1] else max(size - int(match[2]), 0)
        stop = min(int(match[2]) + 1, size) if match[1] and match[2] else size
        if start >= size:
            return 416, {"Content-Range": f"bytes */{size}"}, b""
        with path.open("rb") as file:
            file.seek(start)
            return 206, {**headers, "Content-Range": f"bytes {start}-{stop - 1}/{size}"}, file.read(stop - start)
