"""A schema registry's one route, and its framing."""

import io
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import fastavro


def _schema(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def _value(**answer):
    answers = {"type": "array", "items": _schema("Answer", **answer, value=["int", "string", "double"])}
    return json.dumps(_schema("Value", time="double", name="string", answers=answers))


# The fields that are read, in RADAR-base's types. Early versions gave a question no id.
KEY = json.dumps(_schema("Key", projectId=["null", "string"], userId="string"))
VALUE, EARLY_VALUE = _value(questionId=["null", "string"]), _value()


@contextmanager
def serving(schemas, *, down=False):
    """Serves each schema's text by its number, while the server's `down` is false."""

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked += 1
            text = schemas.get(int(self.path.removeprefix("/schemas/ids/")))
            self.send_response(503 if server.down else 200 if text else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"schema": text} if text else {"error_code": 40403}).encode())

    def framed(number, value):
        fastavro.schemaless_writer(file := io.BytesIO(), json.loads(schemas[number]), value)
        return b"\0" + number.to_bytes(4) + file.getvalue()

    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.down, server.asked, server.framed = down, 0, framed
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
