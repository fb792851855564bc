"""A package index on this machine that can be told to misbehave, and locks of each format that use it."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Index:
    def __init__(self):
        self.url = ""
        self.files = {}
        self.asked = []
        self.authorizations = []
        self.credentials = None
        self.claims_hashes = True
        # What to do in place of each of the next downloads: a status, a URL to redirect to, "cut" or "hang".
        self.faults = []
        self.is_hanging = threading.Event()
        self.is_closing = threading.Event()

    @property
    def downloads(self):
        return [path.removeprefix("/files/") for path in self.asked if path.startswith("/files/")]

    def page(self, project):
        links = []
        for name, data in self.files.items():
            if name.partition("-")[0].replace("_", "-") == project:
                fragment = f"#sha256={hashlib.sha256(data).hexdigest()}" if self.claims_hashes else ""
                links.append(f'<a href="../../files/{name}{fragment}">{name}</a>')
        return "\n".join(links).encode()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        headers.setdefault("Content_Length", len(body))
        for name, value in {"Content_Type": "text/html", **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        index = self.server.index
        index.asked.append(self.path)
        index.authorizations.append(self.headers["Authorization"])
        _, _, parent, name = f"//{self.path}".partition("?")[0].rstrip("/").rsplit("/", 3)
        if index.credentials:
            expected = f"Basic {base64.b64encode(index.credentials.encode()).decode()}"
            if self.headers["Authorization"] != expected:
                return self.answer(401)
        if parent == "simple":
            page = index.page(name)
            return self.answer(200 if page else 404, page)
        if name not in index.files:
            return self.answer(404)
        data = index.files[name]
        fault = index.faults.pop(0) if index.faults else None
        if fault is None:
            return self.answer(200, data)
        if isinstance(fault, int):
            return self.answer(fault)
        if fault.startswith("http"):
            return self.answer(302, Location=fault)
        self.answer(200, data[:100], Content_Length=len(data))
        if fault == "hang":
            index.is_hanging.set()
            index.is_closing.wait(30)
        return None


@contextmanager
def serving():
    index = Index()
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.index = index
        index.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield index
        finally:
            index.is_closing.set()
            server.shutdown()


FORMATS = ("requirements", "pylock", "uv", "poetry", "pdm", "pipfile")


def lock_text(lock_format, files, url, name="relu"):
    """Lock version 1.0 of one package to the files. PDM's locks name no index."""
    hashes = {file: hashlib.sha256(data).hexdigest() for file, data in files.items()}
    if lock_format == "requirements":
        options = "".join(f" --hash=sha256:{digest}" for digest in hashes.values())
        return f"--index-url {url}/simple\n{name}==1.0{options}\n"
    if lock_format == "pipfile":
        entry = {"version": "==1.0", "hashes": [f"sha256:{digest}" for digest in hashes.values()]}
        meta = {"pipfile-spec": 6, "sources": [{"name": "ours", "url": f"{url}/simple"}]}
        return json.dumps({"_meta": meta, "default": {name: entry}})
    templates = {
        "pylock": '{{url = "{url}/files/{file}", hashes = {{sha256 = "{digest}"}}}}',
        "uv": '{{url = "{url}/files/{file}", hash = "sha256:{digest}"}}',
    }
    template = templates.get(lock_format, '{{file = "{file}", hash = "sha256:{digest}"}}')
    tables = {file: template.format(url=url, file=file, digest=digest) for file, digest in hashes.items()}
    release = f'name = "{name}"\nversion = "1.0"\n'
    if lock_format in templates:
        wheels = ", ".join(table for file, table in tables.items() if not file.endswith(".gz"))
        sdist = "".join(f"sdist = {table}\n" for file, table in tables.items() if file.endswith(".gz"))
        start = (
            'lock-version = "1.0"\n[[packages]]' if lock_format == "pylock" else "version = 1\n[[package]]"
        )
        return f"{start}\n{release}wheels = [{wheels}]\n{sdist}"
    package = f"[[package]]\n{release}files = [{', '.join(tables.values())}]\n"
    if lock_format == "pdm":
        return f'[metadata]\nlock_version = "4.5.0"\n{package}'
    return f'[metadata]\nlock-version = "2.1"\n{package}source = {{type = "legacy", url = "{url}/simple"}}\n'
