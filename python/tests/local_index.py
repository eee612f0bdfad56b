"""Packages that the tests build, and an index on loopback that serves them."""

import base64
import hashlib
import io
import ssl
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, urlsplit

USER, PASSWORD = "reader", "dummy/pass word"


def wheel(name, version, files=None, requires=(), extras=(), script=None):
    """Returns a wheel's file name and content. By default it has one module, with a VERSION."""
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Provides-Extra: {extra}\n" for extra in extras)
    metadata += "".join(f"Requires-Dist: {needed}\n" for needed in requires)
    files = {
        f"{name}/__init__.py": f"VERSION = {version!r}\ndef main(): print(VERSION)\n",
        **(files or {}),
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    if script:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script} = {name}:main\n"
    record = f"{info}/RECORD,,\n"
    for path, text in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=")
        record += f"{path},sha256={digest.decode()},{len(text.encode())}\n"
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in {**files, f"{info}/RECORD": record}.items():
            archive.writestr(path, text)
    return f"{name}-{version}-py3-none-any.whl", data.getvalue()


def sdist(name, version, on_build=""):
    """Returns a source distribution that needs no other package to build."""
    built, content = wheel(name, version)
    backend = (
        f"{on_build}\n"
        "def build_wheel(folder, config_settings=None, metadata_directory=None):\n"
        f"    open(folder + '/{built}', 'wb').write({content!r})\n"
        f"    return {built!r}\n"
    )
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, text in {"backend.py": backend, "pyproject.toml": project}.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return f"{name}-{version}.tar.gz", data.getvalue()


def make_venv(folder, *options, holding=()):
    """Makes a virtual environment with those wheels in it, and returns its site-packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", *options, folder], check=True)
    site = next(Path(folder).glob("lib/python*/site-packages"))
    for _, content in holding:
        zipfile.ZipFile(io.BytesIO(content)).extractall(site)
    return site


class Index(ThreadingHTTPServer):
    """A simple index with a password. It also answers as a proxy for any host."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.requests, self.password = {}, [], PASSWORD
        self.scheme, self.host = "http", f"127.0.0.1:{self.server_port}"
        # A download of a package named "slow" sets the first, and waits for the second.
        self.reached, self.proceed = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, *packages):
        self.files.update(packages)

    def url(self, login=True):
        credentials = f"{USER}:{quote(PASSWORD, safe='')}@" if login else ""
        return f"{self.scheme}://{credentials}{self.host}/simple"

    def use_tls(self, certificate, key, authority):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        if authority:
            context.load_verify_locations(authority)
            context.verify_mode = ssl.CERT_REQUIRED
        self.scheme, self._context = "https", context

    def get_request(self):
        connection, address = super().get_request()
        if self.scheme == "https":
            connection = self._context.wrap_socket(connection, server_side=True)
        return connection, address

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # an installer that was cut off
            super().handle_error(request, client_address)

    def close(self):
        self.proceed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server
        index.requests.append(f"{self.command} {self.path}")
        kind, _, name = urlsplit(self.path).path.strip("/").partition("/")
        login = "Basic " + base64.b64encode(f"{USER}:{index.password}".encode()).decode()
        links = [f'<a href="/files/{f}">{f}</a>' for f in index.files if f.startswith(name + "-")]
        if index.password and self.headers["Authorization"] != login:
            self.answer(401, b"")
        elif kind == "simple" and links:
            self.answer(200, f"<!DOCTYPE html>{''.join(links)}".encode(), "text/html")
        elif kind == "files" and name in index.files:
            if name.startswith("slow-"):
                index.reached.set()
                index.proceed.wait()
            self.answer(200, index.files[name], "application/octet-stream", "max-age=3600")
        else:
            self.answer(404, b"")

    do_HEAD = do_GET

    def answer(self, status, body, kind="text/plain", caching="no-store"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", caching)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
