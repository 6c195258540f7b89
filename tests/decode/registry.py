"""A mock schema registry on loopback, with the endpoints that the monitor requests."""

import base64
import io
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import fastavro
from google.protobuf import descriptor_pb2, text_format


class MockRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = f'\n[registry]\nurl = "{self.url}"\n'
        self.responses = {"/schemas/types": ["AVRO", "JSON", "PROTOBUF"]}
        self.requests = []
        self.failure_status = None  # if set, the HTTP status of every response
        self.credentials = None
        self._schema_count = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register_schema(self, schema, schema_type=None, subject=None, references=()):
        """Register `schema`, and return the wire-format prefix of its messages."""
        self._schema_count += 1
        response = (
            {"schema": schema, "schemaType": schema_type} if schema_type else {"schema": schema}
        )
        if references:
            response["references"] = [
                {"name": name, "subject": name, "version": 1} for name in references
            ]
        self.responses[f"/schemas/ids/{self._schema_count}"] = response
        self.responses[f"/schemas/guids/{uuid.UUID(int=self._schema_count)}"] = response
        self.responses[f"/subjects/{subject}/versions/1"] = response
        return b"\0" + self._schema_count.to_bytes(4)

    def register_avro(self, schema):
        """Register an Avro schema, and return a function that encodes a record as a message."""
        prefix, parsed = self.register_schema(json.dumps(schema)), fastavro.parse_schema(schema)
        return lambda record: prefix + encode_avro(parsed, record)

    def register_protobuf(self, descriptor_text, **options):
        """Register a text-format FileDescriptorProto; return (prefix, parsed descriptor)."""
        file = text_format.Parse(descriptor_text, descriptor_pb2.FileDescriptorProto())
        return self.register_schema(
            base64.b64encode(file.SerializeToString()).decode(), "PROTOBUF", **options
        ), file


def encode_avro(schema, record):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, record)
    return stream.getvalue()


def make_avro_schema(name="Event", /, **fields):
    """Return an Avro record schema with the given field types."""
    return {
        "type": "record",
        "name": name,
        "fields": [
            {"name": field_name, "type": field_type} for field_name, field_type in fields.items()
        ],
    }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, url = self.server, urlsplit(self.path)
        registry.requests.append(self.path)
        status, response = 200, registry.responses.get(unquote(url.path))
        credentials = self.headers.get("Authorization", "").removeprefix("Basic ")
        if registry.failure_status:
            status, response = registry.failure_status, {"error_code": registry.failure_status}
        elif (
            registry.credentials and base64.b64decode(credentials).decode() != registry.credentials
        ):
            status, response = 401, {"error_code": 401}
        elif response is None:
            status, response = 404, {"error_code": 40403 if "/schemas/" in self.path[:9] else 404}
        elif "'schemaType': 'PROTOBUF'" in str(response) and "format=serialized" not in url.query:
            response = response | {"schema": 'syntax = "proto3";'}
        body = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
