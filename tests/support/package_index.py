"""A package index on loopback that gives each wheel's upload time, for the real uv to talk to."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata


def wheel(name, version, files, requires=()):
    info = f"{name}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {each}" for each in requires]
    lines += ["Provides-Extra: all"]
    files = {
        **files,
        f"{info}/METADATA": "\n".join(lines) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return files | {f"{info}/RECORD": "".join(f"{p},,\n" for p in (*files, f"{info}/RECORD"))}


class PackageIndex:
    def __init__(self):
        self.requests = []
        self._wheels = {}  # By file name: the package, the upload time and the bytes.

    def publish(self, name, version, day, files, requires=()):
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            for path, content in wheel(name, version, files, requires).items():
                archive.writestr(path, content)
        entry = (name, f"{day}T12:00:00Z", data.getvalue())
        self._wheels[f"{name}-{version}-py3-none-any.whl"] = entry

    def publish_installed(self, name, day, requires=()):
        installed = metadata.distribution(name)
        sources = (file for file in installed.files if file.suffix == ".py")
        files = {str(file): file.read_binary() for file in sources}
        self.publish(name, installed.version, day, files, requires)

    def __enter__(self):
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                index.requests.append(self.path)
                kind, body = index._answer(self.path.strip("/").rpartition("/")[2])
                self.send_response(200 if body else 404)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{self._server.server_port}/simple"
        self.environ = {"UV_DEFAULT_INDEX": url, "PIP_FIND_LINKS": None, "no_proxy": "127.0.0.1"}
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, word):
        if word in self._wheels:
            return "application/octet-stream", self._wheels[word][2]
        files = [
            {"filename": file, "url": f"/files/{file}", "hashes": {}, "upload-time": time}
            for file, (name, time, _) in self._wheels.items()
            if name == word
        ]
        page = {"meta": {"api-version": "1.1"}, "name": word, "files": files}
        return "application/vnd.pypi.simple.v1+json", json.dumps(page).encode() if files else b""
