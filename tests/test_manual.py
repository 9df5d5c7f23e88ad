"""The manual's examples, run in a directory that has the files that they name."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import PIL.Image
import pytest
import typer

from cytograde import synthetic
from cytograde.cli import app
from tests.test_project import MANUAL_PAGES


def find_code_blocks(language):
    texts = (page.read_text("utf-8") for page in MANUAL_PAGES)
    return [
        code.replace("\\\n", "")
        for text in texts
        for code in re.findall(f"```{language}\n(.*?)```", text, re.S)
    ]


def parse_commands(block):
    return [
        shlex.split(line, comments=True)[1:]
        for line in block.splitlines()
        if line.startswith("cytograde ")
    ]


# The published protocols take many minutes, and SLURM is unavailable: those are only parsed.
RUNNABLE_BLOCKS = [
    b
    for b in find_code_blocks("sh")
    if parse_commands(b) and "--protocol" not in b and "dask" not in b
]


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, slide):
    directory, rows = tmp_path_factory.mktemp("examples"), []
    shutil.copy(slide, directory / "slide.svs")
    for patient in range(5):
        grades = ["NILM", "high-grade"] * 3
        pixels, cells = synthetic.draw_field(40 + patient, grades, (700, 900), neutrophils=0)
        images = {f"fields/{patient}.png": pixels}
        for number, (cell, grade) in enumerate(zip(cells, grades, strict=True)):
            label = "HSIL" if grade == "high-grade" else grade
            for name in (f"cells/{label}/p{patient}/{number}.png", f"crops/{patient}-{number}.png"):
                images[name] = pixels[cell.box]
            rows.append((f"fields/{patient}.png", grade, patient, 0.25, *cell.centre))
        for name, image in images.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            PIL.Image.fromarray(image).save(directory / name, compress_level=1)
    table = pd.DataFrame(rows, columns=["image", "label", "group", "mpp", "x", "y"])
    table.to_csv(directory / "corrections.csv", index=False)
    return directory


@pytest.mark.parametrize(
    "block", RUNNABLE_BLOCKS, ids=lambda block: " ".join(parse_commands(block)[0][:3])
)
def test_command_examples_run(block, example_directory, run_cli, monkeypatch):
    monkeypatch.chdir(example_directory)
    for arguments in parse_commands(block):
        result = run_cli(*arguments)
        assert result.exit_code == 0, result.output


def test_other_command_examples_parse():
    group = typer.main.get_command(app)
    others = [
        arguments
        for b in find_code_blocks("sh") + find_code_blocks("bash")
        if b not in RUNNABLE_BLOCKS
        for arguments in parse_commands(b)
    ]
    assert len(others) >= 4
    for name, *arguments in others:
        assert group.commands[name].make_context(name, arguments).params["out"]


@pytest.mark.skipif(os.name != "posix", reason="it is a shell script")
def test_cluster_example_runs(example_directory):
    pytest.importorskip("distributed")
    (block,) = (block for block in find_code_blocks("sh") if "dask" in block)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        script = block.replace("8786", str(reserved.getsockname()[1]))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = subprocess.Popen(
        ["sh", "-c", script],
        cwd=example_directory,
        env=os.environ | {"PATH": path},
        start_new_session=True,
    )
    try:
        assert shell.wait(120) == 0
    finally:
        os.killpg(shell.pid, signal.SIGKILL)
    assert len(pd.read_csv(example_directory / "cluster-out/cells.csv")) > 100


@pytest.mark.parametrize(
    "code", find_code_blocks("python"), ids=lambda code: code.splitlines()[-1][:40]
)
def test_python_examples_run(code, example_directory, capsys, monkeypatch):
    monkeypatch.chdir(example_directory)
    exec(code, {})
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed.lower()
