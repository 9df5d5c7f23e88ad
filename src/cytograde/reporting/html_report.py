"""A report as a list of blocks, rendered to one self-contained HTML file."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import jinja2
import pandas as pd

from cytograde.core.types import Array


def _encode_data_url(subtype: str, content: bytes) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


@dataclass
class HtmlReport:
    title: str
    summary: str
    warnings: list[str]
    blocks: list[dict[str, Any]] = field(default_factory=list)
    figures: dict[str, bytes] = field(default_factory=dict)  # SVG, by name

    def add_section(self, heading: str, text: str = "") -> None:
        self.blocks.append({"kind": "section", "heading": heading, "text": text})

    def add_text(self, text: str) -> None:
        self.blocks.append({"kind": "text", "text": text})

    def add_code(self, code: str) -> None:
        self.blocks.append({"kind": "code", "code": code})

    def add_table(
        self, table: pd.DataFrame, collapsed_title: str = "", highlighted_index: object = None
    ) -> None:
        """With `collapsed_title`, the table is collapsed on screen but still printed."""
        rows = table.to_numpy(object, na_value="–").tolist()
        self.blocks.append(
            {
                "kind": "table",
                "header": list(table),
                "rows": [
                    (i == highlighted_index, r) for i, r in zip(table.index, rows, strict=True)
                ],
                "collapsed_title": collapsed_title,
            }
        )

    def add_figure(self, name: str, svg: bytes) -> None:
        self.figures[name] = svg
        self.blocks.append(
            {"kind": "figure", "name": name, "url": _encode_data_url("svg+xml", svg)}
        )

    def add_gallery(self, pictures: Sequence[tuple[Array, str, str]]) -> None:
        """Add RGB images, each with a caption and a secondary note."""
        items = [
            (
                _encode_data_url("jpeg", cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes()),
                caption,
                note,
            )
            for pixels, caption, note in pictures
        ]
        self.blocks.append({"kind": "gallery", "pictures": items})

    def render_html(self) -> str:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("cytograde", "reporting"), autoescape=True, trim_blocks=True
        )
        return templates.get_template("html_report.html").render(page=self)
