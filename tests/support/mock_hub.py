"""A loopback HTTP server that stands in for the Hugging Face hub."""

from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread


class MockHub(ThreadingHTTPServer):
    """Redirects each request, as the hub does, then answers according to `behavior`."""

    def __init__(self, content):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.content = content
        self.behavior = "serve"
        self.requested_paths = []
        self.stopped = Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.stopped.set()
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):
            if self.path == "/blob":
                self.send_content()
            else:
                self.server.requested_paths.append(self.path)
                self.send_response(302)
                self.send_header("Location", "/blob")
                self.end_headers()

    def send_content(self):
        content, behavior = self.server.content, self.server.behavior
        if behavior == "hang":
            self.server.stopped.wait()
            return
        if behavior == "error":
            self.send_error(503)
            return
        self.send_response(200)
        if behavior != "endless":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        match behavior:
            case "serve":
                self.wfile.write(content)
            case "corrupt":
                self.wfile.write(content[::-1])
            case "truncate":
                self.wfile.write(content[: len(content) // 2])
            case "trickle":
                while not self.server.stopped.wait(0.02):
                    self.wfile.write(b"0")
            case "endless":
                while not self.server.stopped.wait(0.02):
                    self.wfile.write(content[::-1])

    def log_message(self, *arguments):
        pass
