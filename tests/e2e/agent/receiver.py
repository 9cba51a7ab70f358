"""A back end for the agent, which decodes with OpenTelemetry's own protos.

Usage: receiver.py [CERTIFICATE KEY], or receiver.py FILE to decode one request. It prints a line of JSON with its
ports, and then one for each request. The first line of the file `answers` is taken as what to do with a request.
It also stands in for Kubernetes, with the pods in the file `pods.json`.
"""

import gzip
import json
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import any_pb2, duration_pb2
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2 as service
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2_grpc as stubs

LOCK = threading.Lock()
TABLES = ["mapping", "location", "function", "link", "attribute", "stack"]


def decode(request: Any) -> list[dict[str, Any]]:
    tables, text = request.dictionary, request.dictionary.string_table
    assert text[0] == "" and all(getattr(tables, f"{name}_table")[0].ByteSize() == 0 for name in TABLES)

    def frame(index: int) -> dict[str, Any]:
        location = tables.location_table[index]
        function = tables.function_table[location.lines[0].function_index]
        attributes = [
            tables.attribute_table[at] for at in tables.mapping_table[location.mapping_index].attribute_indices
        ]
        return {
            "function": text[function.name_strindex],
            "file": text[function.filename_strindex],
            "line": location.lines[0].line,
            **{text[it.key_strindex]: it.value.string_value for it in attributes},
        }

    return [
        {
            "labels": {it.key: it.value.string_value or it.value.int_value for it in resource.resource.attributes},
            "type": f"{text[profile.sample_type.type_strindex]}/{text[profile.sample_type.unit_strindex]}",
            "period_type": text[profile.period_type.type_strindex],
            "period": profile.period,
            "start": profile.time_unix_nano,
            "duration": profile.duration_nano,
            "value": sum(sample.values),
            "frames": [frame(index) for index in tables.stack_table[sample.stack_index].location_indices],
        }
        for resource in request.resource_profiles
        for scope in resource.scope_profiles
        for profile in scope.profiles
        for sample in profile.samples
    ]


def note(path: str, headers: dict[str, Any], samples: list[dict[str, Any]]) -> str:
    with LOCK:
        answers = Path("answers")
        answer, *rest = (answers.read_text().split() if answers.exists() else []) or ["200"]
        if rest or answer != "down":
            answers.write_text(" ".join(rest))
        line = {"path": path, "headers": headers, "answer": answer, "time": time.monotonic(), "samples": samples}
        print(json.dumps(line), flush=True)
    return answer


def response(answer: str) -> Any:
    message = service.ExportProfilesServiceResponse()
    if answer == "partial":
        message.partial_success.rejected_profiles = 1
        message.partial_success.error_message = "one was too old"
    return message


def field(number: int, value: bytes) -> bytes:
    return bytes([number << 3 | 2, len(value)]) + value


class Grpc(stubs.ProfilesServiceServicer):  # type: ignore[misc, unused-ignore]
    def Export(self, request: Any, context: Any) -> Any:
        answer = note("grpc", dict(context.invocation_metadata()), decode(request))
        if answer == "throttle":
            delay = field(1, duration_pb2.Duration(seconds=2).SerializeToString())
            detail = any_pb2.Any(type_url="type.googleapis.com/google.rpc.RetryInfo", value=delay)
            context.set_trailing_metadata(
                [("grpc-status-details-bin", b"\x08\x08" + field(3, detail.SerializeToString()))]
            )
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "slow down")
        elif answer in ("400", "down"):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT if answer == "400" else grpc.StatusCode.UNAVAILABLE, "no")
        elif answer == "hang":
            threading.Event().wait()
        return response(answer)


class Http(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body, samples = self.rfile.read(int(self.headers["content-length"])), []
        if self.path.startswith("/ingest"):
            Path(f"ingested-{time.monotonic_ns()}.pprof").write_bytes(body)
        else:
            body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
            samples = decode(service.ExportProfilesServiceRequest.FromString(body))
        answer = note(self.path, dict(self.headers), samples)
        if answer == "hang":
            threading.Event().wait()
        status = {"throttle": 429, "down": 503, "400": 400}.get(answer, 200)
        self.reply(status, response(answer).SerializeToString(), {"retry-after": "2"} if status == 429 else {})

    def do_GET(self) -> None:
        print(json.dumps({"path": self.path, "headers": dict(self.headers), "samples": []}), flush=True)
        if "watch=true" in self.path:
            threading.Event().wait()
        self.reply(200, Path("pods.json").read_bytes(), {})

    def reply(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "content-length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def serve(identity: list[str]) -> None:
    http, server = ThreadingHTTPServer(("127.0.0.1", 0), Http), grpc.server(ThreadPoolExecutor(8))
    stubs.add_ProfilesServiceServicer_to_server(Grpc(), server)  # type: ignore[no-untyped-call, unused-ignore]
    if identity:
        # Clients must show the same certificate.
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=identity[0])
        context.load_cert_chain(identity[0], identity[1])
        context.verify_mode = ssl.CERT_REQUIRED
        http.socket = context.wrap_socket(http.socket, server_side=True)
        certificate, key = (Path(name).read_bytes() for name in identity)
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, certificate)]))
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(json.dumps({"http": http.server_port, "grpc": port}), flush=True)
    http.serve_forever()


if len(sys.argv) == 2:
    print(json.dumps(decode(service.ExportProfilesServiceRequest.FromString(Path(sys.argv[1]).read_bytes()))))
else:
    serve(sys.argv[1:])
