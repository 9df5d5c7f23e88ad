"""The main flow in Firefox, driven through its built-in Marionette protocol."""

import json
import shutil
import socket
import subprocess
import time

import pandas as pd
import pytest

from cytograde.io.review_database import ReviewDatabase
from tests.support.review import serve_review

TIMEOUT_SECONDS = 90
IS_SHARP = "return !!document.querySelector('.tile[aria-current]') && map.ariaBusy === 'false'"


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not become true"
        time.sleep(0.1)
    return result


class MarionetteClient:
    """Each message is its length, a colon, and JSON."""

    def __init__(self, connection):
        self._stream = connection.makefile("rwb")
        self._read_message()  # the greeting
        self.send_command("NewSession")

    def _read_message(self):
        length = b""
        while (character := self._stream.read(1)) not in (b":", b""):
            length += character
        return json.loads(self._stream.read(int(length)))

    def send_command(self, name, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{name}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read_message()
        assert not error, error
        return result

    def evaluate(self, script):
        return self.send_command("ExecuteScript", script=script, args=[])["value"]

    def open_page(self, url):
        self.send_command("Navigate", url=url)
        wait_until(lambda: self.evaluate(IS_SHARP))

    def press_keys(self, keys):
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.send_command(
            "PerformActions", actions=[{"type": "key", "id": "k", "actions": actions}]
        )

    def wait_for_text(self, selector, text):
        script = f"return document.querySelector('{selector}')?.textContent ?? ''"
        wait_until(lambda: text in self.evaluate(script))


@pytest.fixture
def firefox(tmp_path):
    if not (executable := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    profile = tmp_path / "profile"
    profile.mkdir()
    preferences = {
        "marionette.port": 0,
        "network.dns.disabled": True,  # the browser's own services stay offline
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
        "browser.download.alwaysOpenPanel": False,
        "dom.ipc.processPrelaunch.enabled": False,
    }
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in preferences.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [executable, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            port = int(wait_until(lambda: port_file.exists() and port_file.read_text()))
            with socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS) as connection:
                yield MarionetteClient(connection)
        finally:
            process.terminate()


def test_main_flow(firefox, run, tmp_path):
    with serve_review(run.output_directory) as url:
        firefox.open_page(url)
        firefox.press_keys("7x")
        firefox.wait_for_text("#save-status", "2 decisions, stored")
        firefox.press_keys("p")
        firefox.wait_for_text("#case-report", "1 confirmed")
    stored = ReviewDatabase(run.output_directory).read_decisions()
    assert [(d.label, d.category) for d in stored] == [("high-grade", "HSIL"), ("not a cell", "")]

    firefox.open_page(run.report_url)
    firefox.press_keys("c1")
    firefox.wait_for_text("#save-status", "2 decisions, not yet exported")
    firefox.open_page(run.report_url)
    firefox.wait_for_text("#save-status", "2 decisions, not yet exported")
    firefox.press_keys("e")
    export = tmp_path / "corrections.csv"
    wait_until(lambda: export.exists() and export.stat().st_size)
    assert pd.read_csv(export)["label"].tolist() == ["high-grade", "NILM"]
