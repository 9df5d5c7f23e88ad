import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cytograde
from cytograde.features.catalog import FAMILIES
from cytograde.features.listing import format_family_markdown

ROOT = Path(__file__).parents[1]
MANUAL_PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("family", FAMILIES)
def test_manual_lists_the_catalog(family):
    assert format_family_markdown(family) in (ROOT / "docs/measurements.md").read_text("utf-8")


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: page.name)
def test_manual_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (target or page.name)).read_text("utf-8", "replace"), re.M
        )
        assert not anchor or anchor in [
            re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
        ]


@pytest.mark.parametrize("arguments", [["features"], ["screen", "--help"], ["demo", "-o", "细胞"]])
def test_commands_print_to_pipe_with_legacy_encoding(arguments, tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "cp1255"}
    command = [sys.executable, "-m", "cytograde", *arguments]
    process = subprocess.run(
        command, env=environment, cwd=tmp_path, capture_output=True, check=True
    )
    assert b"\\u" in process.stdout


@pytest.mark.parametrize("name", cytograde.__all__)
def test_every_export_is_documented(name):
    assert getattr(cytograde, name).__doc__
    assert f"`{name}`" in (ROOT / "docs/python.md").read_text("utf-8")
