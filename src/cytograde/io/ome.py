"""The parts of OME-XML that affect how an image is read."""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

from cytograde.core.types import XYPair
from cytograde.io.header import parse_pixel_size

_COLOR_NAMES = (r"\b(r|red)\b", r"\b(g|green)\b", r"\b(b|blue)\b")
_COLOR_VALUES = (0xFF0000, 0x00FF00, 0x0000FF)


@dataclass(frozen=True)
class OmeImage:
    name: str = ""
    pixel_size: XYPair | None = None
    rgb_channels: tuple[int, ...] | None = None  # the indices of red, green and blue
    significant_bits: int | None = None


def _find_rgb_channels(channels: list[ElementTree.Element]) -> tuple[int, ...] | None:
    """Identify the channels by name, or else by display color."""
    names = [channel.get("Name", "").lower().replace("_", " ") for channel in channels]
    colors = [int(channel.get("Color", "-1")) >> 8 & 0xFFFFFF for channel in channels]  # RGBA
    by_name = [[i for i, name in enumerate(names) if re.search(p, name)] for p in _COLOR_NAMES]
    by_color = [[i for i, color in enumerate(colors) if color == v] for v in _COLOR_VALUES]
    for matches in (by_name, by_color):
        indices = tuple(match[0] for match in matches if len(match) == 1)
        if len(set(indices)) == 3:
            return indices
    return None


def _parse_image(image: ElementTree.Element) -> OmeImage:
    if (pixels := image.find("{*}Pixels")) is None:
        return OmeImage()
    keys = "PhysicalSizeX", "PhysicalSizeY" if "PhysicalSizeY" in pixels.attrib else "PhysicalSizeX"
    pixel_size = parse_pixel_size(
        [float(pixels.get(key, "nan")) for key in keys],
        [pixels.get(f"{key}Unit", "um") for key in keys],
    )
    return OmeImage(
        image.get("Name", ""),
        pixel_size,
        _find_rgb_channels(pixels.findall("{*}Channel")),
        int(pixels.get("SignificantBits", "0")) or None,
    )


def parse_images(xml: str) -> list[OmeImage]:
    return list(map(_parse_image, ElementTree.fromstring(xml).findall("{*}Image")))


def get_companion_name(xml: str) -> str | None:
    """Return the name of the file that holds the metadata, if `xml` only refers to one."""
    reference = ElementTree.fromstring(xml).find("{*}BinaryOnly") if "BinaryOnly" in xml else None
    return None if reference is None else reference.get("MetadataFile", "")
