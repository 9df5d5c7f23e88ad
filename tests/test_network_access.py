"""No command makes a request unless the user asks for a download."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.study_inputs import class_directories as class_directories

# A new process, because huggingface_hub reads its settings on import.
SCRIPT = """
import json, sys

def record_and_block_remote_access(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        addresses.append(str(address[0]))
        if address[0] != "127.0.0.1":
            raise OSError("remote access is blocked in this test")

addresses = []
sys.addaudithook(record_and_block_remote_access)
from typer.testing import CliRunner
from cytograde.cli import app
from cytograde.studies import jelen

jelen.CLASSIFIERS = ("lda",)
for words in json.loads(sys.argv[1]):
    exit_code = CliRunner().invoke(app, words, catch_exceptions=False).exit_code
    print(json.dumps([exit_code, addresses]))
"""


@pytest.fixture
def mock_hub():
    """Yield the URL of a server that answers 404, and the list of requested paths."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def record_request(self):
            paths.append(self.path)
            self.send_error(404)

        do_GET = do_HEAD = do_POST = record_request  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", paths
        server.shutdown()


def test_only_a_requested_download_uses_the_network(class_directories, mock_hub, tmp_path):
    url, paths = mock_hub
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("HF_", "HUGGING"))
        and not name.upper().endswith(("_PROXY", "_TELEMETRY", "DO_NOT_TRACK"))
    }
    environment |= {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "hub")}
    cells = [str(class_directories), "--mpp", "0.25", "--jobs", "1"]
    patient = [str(class_directories / "HSIL/patient0"), *cells[1:]]
    commands = [
        ["features"],
        ["screen", *patient, "-o", "screen"],
        ["measure", *cells, "-o", "cells.csv"],
        ["evaluate", *cells, "-o", "evaluation"],
        ["train", "cells.csv", "--classifier", "lda", "--jobs", "1", "-o", "lab.model"],
        ["study", "cells.csv", "--protocol", "jelen", "--jobs", "1", "-o", "jelen"],
        ["study", *cells, "--cnn", "vgg16", "-o", "download"],
    ]
    arguments = [sys.executable, "-c", SCRIPT, json.dumps(commands)]
    output = subprocess.check_output(arguments, cwd=tmp_path, env=environment)
    *offline, (exit_code, addresses) = map(json.loads, output.splitlines())
    assert offline == [[0, []]] * 6
    assert (exit_code, set(addresses)) == (2, {"127.0.0.1"})
    assert "/timm/vgg16.tv_in1k/resolve/main/model.safetensors" in paths
