"""The review page: one HTML document with its data, style and scripts.

`report.html` and `cytograde review` both use it. They differ only in the data that they embed.
"""

import base64
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import orjson

from cytograde.core.classes import GRADE_BY_CATEGORY, GRADES, NON_CELL_LABEL, ClassSchema
from cytograde.core.names import normalize_name
from cytograde.features.catalog import FEATURES
from cytograde.imaging.grid import BLOCK_SIZE_UM
from cytograde.inference.scoring import CONFIRMED_ADEQUACY
from cytograde.io.consensus import MATCH_DISTANCE_UM
from cytograde.io.review_database import BETHESDA_LABEL_SET
from cytograde.io.run_images import RunImage

THUMBNAIL_SIZE_UM = 68.0
Row = Mapping[str, Any]
_FRONT_END_DIRECTORY = Path(__file__).parent / "frontend"


def encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def name_label_set(grades: Iterable[str]) -> str:
    """Return the key that separates decisions made with different sets of classes."""
    names = sorted(grades)
    return BETHESDA_LABEL_SET if names == sorted(GRADES) else orjson.dumps(names).decode()


def parse_review_label(grades: Sequence[str], label: str) -> tuple[str, str] | None:
    """Return the grade and Bethesda category that `label` names, or None if it is unknown."""
    choices = {
        category.replace("-", ""): (grade, category)
        for category, grade in GRADE_BY_CATEGORY.items()
        if grade in grades
    }
    choices |= {name: (name, "") for name in (*grades, NON_CELL_LABEL)}
    choices["ignore*"] = NON_CELL_LABEL, ""  # QuPath's class for objects to leave out
    by_key = {normalize_name(name): choice for name, choice in choices.items()}
    key = normalize_name(label)
    return by_key.get(key) or by_key.get(key.replace("-", "").replace(" ", ""))


def _remove_directories(message: str, image: RunImage) -> str:
    """Reduce absolute paths to file names: the image's own, and those of files beside it."""
    directory = image.path.removesuffix(PureWindowsPath(image.path).name)
    if len(directory) > 1:
        message = message.replace(directory, "")
    # An input that could not be opened has no recorded path, and `OSError` escapes backslashes.
    file_name = re.escape(image.name.rpartition("/")[2])
    return re.sub(rf"(?<![^\s'\"(])([A-Za-z]:)?[\\/].*?(?<=[\\/])(?={file_name})", "", message)


def describe_image(
    image: RunImage, row: Row, grades: Sequence[str], unreviewed_adequacy: Mapping[str, str]
) -> dict[str, Any]:
    """Return the page's entry for an image and its row of images.csv. It contains no path.

    The page applies the current decisions itself. `unreviewed_adequacy` therefore replaces, by
    name, each adequacy that a decision had changed at the time of the run.
    """
    return {
        "name": image.name,
        "status": row["status"],
        "message": _remove_directories(row["message"] or "", image),
        "score": row["score"],
        "adequacy": unreviewed_adequacy.get(image.name, row["adequacy"]),
        "cell_count": row["n_cells"],
        "counts": [row[f"n_{grade}"] for grade in grades],
        "non_epithelial_count": row.get("n_non_epithelial"),
        "unreadable_fraction": row.get("unreadable_fraction") or 0,
        "unreadable_mask": image.unreadable_mask,
        "needs_review": image.needs_review,
        "fingerprint": image.fingerprint,
        "size": image.size,
        "origin": image.origin,
        "pixel_size": image.pixel_size,
        "case_name": image.case,
    }


def describe_cases(
    rows: Iterable[Row], unreviewed_adequacy: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Return the page's entries for the rows of cases.csv."""
    return [
        {
            "name": row["case"],
            "score": row["score"],
            "adequacy": unreviewed_adequacy.get(row["case"], row["adequacy"]),
            "message": row.get("message", ""),
        }
        for row in rows
    ]


def describe_model(name: str, sha256: str, schema: ClassSchema, label_set: str) -> dict[str, Any]:
    """Return the page's data that does not depend on the images."""
    grades = zip(schema.grade_colors.items(), schema.grade_severities.tolist(), strict=True)
    return {
        "model": f"{name} ({sha256[:8]})",
        "label_set": label_set,
        "grades": [
            {"name": grade, "color": color, "is_normal": not severity, "severity": severity}
            for (grade, color), severity in grades
        ],
        "categories": [{"name": name, "label": grade} for name, grade in GRADE_BY_CATEGORY.items()],
        "features": [
            {
                "name": feature.name,
                "description": feature.description,
                "unit": feature.get_unit(),
                "template": feature.review_template,
            }
            for feature in FEATURES.values()
        ],
        "non_cell_label": NON_CELL_LABEL,
        "confirmed_adequacy": CONFIRMED_ADEQUACY,
        "thumbnail_size_um": THUMBNAIL_SIZE_UM,
        "block_size_um": BLOCK_SIZE_UM,
        "match_distance_um": MATCH_DISTANCE_UM,
    }


def _build_import_map() -> bytes:
    """Embed the ES modules as data URLs, because a page opened from disk cannot fetch files."""
    imports = {}
    for path in sorted(_FRONT_END_DIRECTORY.glob("*.js")):
        source = path.read_bytes() + b"//# sourceURL=" + path.name.encode()
        imports[f"#{path.stem}"] = (
            f"data:text/javascript;charset=utf-8;base64,{encode_base64(source)}"
        )
    return orjson.dumps({"imports": imports})


def render_review_page(data: Mapping[str, Any]) -> bytes:
    """Return the page. It may connect to its own origin only if `data["server"]` is set."""
    import_map, entry_point = _build_import_map(), b'import "#main";'
    digests = (encode_base64(hashlib.sha256(s).digest()) for s in (import_map, entry_point))
    origin = " 'self'" if data.get("server") else ""
    policy = (
        f"default-src 'none'; script-src data: {' '.join(f"'sha256-{d}'" for d in digests)}; "
        f"style-src 'unsafe-inline'; img-src data:{origin}; connect-src{origin or " 'none'"}; "
        "form-action 'none'; base-uri 'none'"
    )
    page = (_FRONT_END_DIRECTORY / "page.html").read_bytes()
    # The data comes last and has no "<", so users' text cannot end its element or be substituted.
    for placeholder, content in (
        (b"/*policy*/", policy.encode()),
        (b"/*style*/", (_FRONT_END_DIRECTORY / "style.css").read_bytes()),
        (b"/*imports*/", import_map),
        (b"/*entry*/", entry_point),
        (b"/*data*/", orjson.dumps(data).replace(b"<", b"\\u003c")),
    ):
        page = page.replace(placeholder, content)
    return page
