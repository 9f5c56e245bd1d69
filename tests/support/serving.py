"""The HTTP of the tests' own servers. Tests start them hundreds of times, and http.server is slow to import."""

import json
import socketserver

SENTENCE = "A small boat crossed the bay before dawn and nobody on the shore saw it go"
WORDS = SENTENCE.split()


class Handler(socketserver.StreamRequestHandler):
    """Answers one request with `route(path, body)`, which a subclass defines. `received` has the request's bytes."""

    disable_nagle_algorithm = True

    def handle(self):
        try:
            self.read_and_route()
        except ConnectionError:
            # A client may hang up as soon as it has seen the status.
            pass

    def read_and_route(self):
        head = self.rfile.readline()
        if not head:
            return
        length = 0
        while (header := self.rfile.readline()).strip():
            head += header
            if header.lower().startswith(b"content-length:"):
                length = int(header.split()[1])
        body = self.rfile.read(length)
        self.received = head + b"\r\n" + body
        self.route(head.split()[1].decode(), json.loads(body or "{}"))

    def answer(self, status, body):
        self.begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def begin(self, status, content_type):
        head = f"HTTP/1.1 {status} -\r\ncontent-type: {content_type}\r\nconnection: close\r\n\r\n"
        self.wfile.write(head.encode())

    def event(self, chunk):
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def end_stream(self, body, tokens):
        """Ends a reply of so many `tokens` to the request with this `body`."""
        usage = {"prompt_tokens": len(str(body["prompt"]).split()), "completion_tokens": tokens}
        self.event({"choices": [{"text": "", "finish_reason": "length"}], "usage": usage})
        self.wfile.write(b"data: [DONE]\n\n")


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512
