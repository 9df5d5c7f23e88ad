"""The server over HTTP, without a browser."""

import io
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import asdict

import httpx
import numpy as np
import PIL.Image
import psutil
import pytest
from sklearn.metrics import cohen_kappa_score

from cytograde import synthetic
from cytograde.features.catalog import FEATURES
from cytograde.io.review_database import Decision, ReviewDatabase
from cytograde.io.scan import open_scan
from cytograde.reporting.cell_index import CATEGORIES, get_review_record_dtype
from cytograde.review.agreement import compute_kappa
from tests.reference.test_format1_files import FORMAT1_DIRECTORY
from tests.support.review import serve_review

FIELD = "Mu\u0308ller/1.png"


def create_client(url):
    url = httpx.URL(url)
    return httpx.Client(
        base_url=url.copy_with(query=None), params=url.params, trust_env=False, timeout=60
    )


@contextmanager
def connect(results_directory, **options):
    with serve_review(results_directory, **options) as url, create_client(url) as client:
        yield client


def create_decision(run, **changes):
    cell = run.cells.iloc[0]
    fingerprint = open_scan(run.input_directory / cell.image).compute_fingerprint()
    return asdict(Decision(fingerprint, cell.x, cell.y, "high-grade", "HSIL")) | changes


def test_command_listens_on_loopback_and_decisions_survive_kill(run):
    command = [sys.executable, "-m", "cytograde", "review", run.output_directory, "--no-browser"]
    with subprocess.Popen([*command, "--reviewer", "Ana"], stdout=subprocess.PIPE) as process:
        try:
            url = process.stdout.readline().decode().strip()
            listeners = psutil.Process(process.pid).net_connections()
            assert [connection.laddr.ip for connection in listeners] == ["127.0.0.1"]
            decision = create_decision(run, comment="dense", reviewer="someone else")
            with create_client(url) as client:
                client.post("/api/decisions", json={"decisions": [decision]}).raise_for_status()
        finally:
            process.kill()
    (stored,) = ReviewDatabase(run.output_directory).read_decisions()
    assert (stored.reviewer, stored.category, stored.comment) == ("Ana", "HSIL", "dense")
    assert re.match(r"\d{4}-\d\d-\d\dT", stored.time)


def test_command_reports_unusable_arguments(run, run_cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        assert "cannot listen" in run_cli("review", run.output_directory, "--port", port).stderr
    assert "not an output directory" in run_cli("review", tmp_path).stderr
    assert "is empty" in run_cli("review", run.output_directory, "--reviewer", " ").stderr
    with (run.output_directory / "cells.csv").open("a") as stream:
        stream.write("\n")
    shutil.rmtree(run.output_directory / ".cytograde/review", ignore_errors=True)
    assert "cells.csv was edited" in run_cli("review", run.output_directory).stderr
    (run.output_directory / "review.sqlite").write_text("not a database")
    result = run_cli("review", run.output_directory)
    assert result.exit_code == 2 and "review.sqlite" in result.stderr
    assert (run.output_directory / "review.sqlite").read_text() == "not a database"


def test_every_route_requires_token_host_and_origin(run):
    body = {"decisions": [create_decision(run)]}
    with connect(run.output_directory) as client:
        port, token = client.base_url.port, client.params["token"]
        for method, path in (("GET", "/"), ("GET", "/api/overview"), ("POST", "/api/decisions")):
            for options in (
                {"params": {"token": ""}},
                {"params": {"token": token[:-1] + "é"}},
                {"headers": {"host": f"example.invalid:{port}"}},
                {"headers": {"host": f"127.0.0.1.example.invalid:{port}"}},
                {"headers": {"origin": "http://example.invalid"}},
                {"headers": {"origin": f"http://127.0.0.1:{port + 1}"}},
                {"headers": {"origin": "null"}},
            ):
                assert client.request(method, path, json=body, **options).status_code == 403
        page = client.get("/", headers={"origin": f"http://127.0.0.1:{port}"})
        assert page.status_code == 200 and page.headers["cache-control"] == "no-store"
        for path in ("/cells.csv", "/review.sqlite", "/%2e%2e/run.json", "/api/overview/0"):
            assert client.get(path).status_code == 404
    assert not (run.output_directory / "review.sqlite").exists()


def test_invalid_requests_store_nothing(run):
    with connect(run.output_directory) as client:
        for changes in (
            {"x": -5},
            {"y": 1e9},
            {"x": "NaN"},
            {"label": "unknown"},
            {"category": "LSIL"},
            {"fingerprint": "other"},
        ):
            body = {"decisions": [create_decision(run), create_decision(run, **changes)]}
            assert client.post("/api/decisions", json=body).status_code == 400
        assert client.post("/api/decisions", content=b"{").status_code == 400
        region = {"image": 0, "left": 0, "top": 0, "width": 9, "height": 9, "side": 9}
        for changes in ({"image": -1}, {"image": 99}, {"image": "../x"}, {"side": 99999}):
            assert client.get("/api/region", params=region | changes).status_code in (400, 404)
        assert client.get("/api/review", params={"run": "earlier"}).status_code == 409
    assert not ReviewDatabase(run.output_directory).read_decisions()


def test_records_and_measurements_equal_cell_table(run):
    cells, indices = run.cells, {"images": list(range(5))}
    with connect(run.output_directory) as client:
        content = client.post("/api/records", json=indices).content
        records = np.frombuffer(content, get_review_record_dtype(3))
        assert records["center"] == pytest.approx(cells[["x", "y"]].to_numpy())
        assert [CATEGORIES[index] for index in records["category"]] == cells["category"].tolist()
        feature = list(FEATURES).index("nc_area")
        column = client.post("/api/column", json=indices | {"feature": feature}).content
        assert np.frombuffer(column, "<f4") == pytest.approx(cells["nc_area"].to_numpy())


def test_blind_responses_reveal_no_labels(run):
    decision = Decision(
        **create_decision(run, reviewer="Ana", comment="private", model_grade="NILM")
    )
    ReviewDatabase(run.output_directory).write_decisions([decision])
    with connect(run.output_directory, reviewer="Bo", is_blind=True) as client:
        content = client.post("/api/records", json={"images": [0]}).content
        records = np.frombuffer(content, get_review_record_dtype(3))
        assert set(records["grade"]) == {255}
        assert not records["probabilities"].any() and not records["category"].any()
        assert not re.search(
            'HSIL|grade"|NILM|private', client.get("/api/review").text.replace("model_grade", "")
        )
        assert not re.search(r'private|"score":\d|"counts":\[', client.get("/").text)
        assert client.get("/api/agreement").status_code == 400


def test_only_files_with_the_screened_content_are_served(screen_small, save_image, tmp_path):
    pixels, _ = synthetic.draw_field(1, ["high-grade"], (300, 300), neutrophils=0)
    source = save_image("project/in/a.bmp", pixels)
    screen_small(source, 0.25, out=tmp_path / "project/out")
    (tmp_path / "project").rename(tmp_path / "renamed")
    with connect(tmp_path / "renamed/out") as client:
        shown = PIL.Image.open(io.BytesIO(client.get("/api/overview", params={"image": 0}).content))
        assert np.abs(np.asarray(shown, int) - pixels).mean() < 4
        moved = (tmp_path / "renamed/in/a.bmp").rename(tmp_path / "b.bmp")
        other = save_image("other/a.bmp", pixels[::-1])  # the same name and size
        for location, expected in ((other, [0, 1]), (other.parent, [0, 1]), (moved, [1, 1])):
            assert client.get("/api/overview", params={"image": 0}).status_code == 404
            assert client.post("/api/relink", json={"location": str(location)}).json() == expected
        assert client.get("/api/overview", params={"image": 0}).status_code == 200


def test_outlines_follow_exif_orientation(screen_small, save_image, tmp_path):
    pixels, _ = synthetic.draw_field(1, ["high-grade"], (300, 500), neutrophils=0)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    source = save_image("a.jpg", pixels, exif=exif, quality=95)
    (cell,) = screen_small(source, 0.25, out=tmp_path / "out").cells.itertuples()
    with connect(tmp_path / "out") as client:
        ((_, nucleus),) = client.post("/api/outlines", json={"image": 0, "cell_ids": [1]}).json()
    assert np.mean(nucleus, axis=0) == pytest.approx([cell.x, cell.y], abs=6)


def test_import_adds_a_reviewer_without_overwriting(run):
    first, second = run.cells.head(2).itertuples()
    rows = [f"C:\\old\\{FIELD.replace('/', '\\')},NILM,{c.x + 1},{c.y}" for c in (first, second)]
    content = "\n".join(["image,label,x,y", *rows, f"{FIELD},NILM,99999,5"])
    with connect(run.output_directory) as client:
        client.post("/api/decisions", json={"decisions": [create_decision(run)]})
        summaries = [
            client.post("/api/import", json={"content": content, "reviewer": name}).json()
            for name in ("Ana", "Bo")
        ]
        assert "1 of 2" in summaries[0] and "2 of 2" in summaries[1] and "2 of 3" in summaries[1]
        (pair,) = client.get("/api/agreement").json()
    assert (pair["grades"]["agreement_count"], pair["grades"]["cell_count"]) == (1, 2)


@pytest.mark.skipif(os.name != "posix", reason="it writes a path into JSON unescaped")
def test_format_1_results_open(tmp_path):
    results = shutil.copytree(FORMAT1_DIRECTORY / "results", tmp_path / "results")
    record = (results / "run.json").read_text().replace("/data/lab", str(FORMAT1_DIRECTORY))
    (results / "run.json").write_text(record)
    with connect(results) as client:
        assert '"name":"field.png","status":"ok"' in client.get("/").text
        content = client.post("/api/records", json={"images": [1]}).content
        assert np.frombuffer(content, get_review_record_dtype(3))["grade"].tolist() == [2, 0, 1]
        outlines = client.post("/api/outlines", json={"image": 1, "cell_ids": [1, 2, 3]}).json()
        assert list(map(len, outlines)) == [2, 2, 2]
        values = client.get("/api/measurements", params={"image": 1, "cell_id": 1}).json()["values"]
        assert values[0] == 142.75
        assert client.get("/api/overview", params={"image": 1}).content.startswith(b"\xff\xd8")


@pytest.mark.parametrize("seed", range(5))
def test_kappa_equals_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    first = rng.choice(list("abcd"), 40)
    second = np.where(rng.random(40) < 0.5, first, rng.choice(list("bcde"), 40))
    pairs = list(zip(first, second, strict=True))
    assert compute_kappa(pairs) == pytest.approx(cohen_kappa_score(first, second))
    assert compute_kappa([("a", "a")] * 3) is None
