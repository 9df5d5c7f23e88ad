"""Writers of the minimal files that OpenSlide accepts for each scanner's format."""

import io
import re
import struct

import numpy as np
import PIL.Image
import pydicom
import tifffile


def encode_image(pixels, image_format, **options):
    stream = io.BytesIO()
    PIL.Image.fromarray(pixels).save(stream, image_format, **options)
    return stream.getvalue()


def write_tiled_tiff(file, pixels, pixel_size, levels=(), **options):
    page_options = {
        "tile": (256, 256),
        "compression": "zlib",
        "compressionargs": {"level": 1},
    } | options
    resolution = {"resolution": [1e4 / side for side in pixel_size], "resolutionunit": "centimeter"}
    with tifffile.TiffWriter(file) as writer:
        writer.write(pixels, metadata=None, **resolution, **page_options)
        for level in levels:
            writer.write(level, metadata=None, subfiletype=1, **page_options)
    return file


def write_mirax(file, tiles, grid, mpp):
    """`tiles` maps (column, row) to pixels. The rest of the grid is not scanned."""
    directory = file.with_suffix("")
    directory.mkdir()
    height, width = next(iter(tiles.values())).shape[:2]
    file.write_bytes(encode_image(np.zeros((8, 8, 3), np.uint8), "JPEG"))
    (directory / "Slidedat.ini").write_text(
        f"[GENERAL]\nSLIDE_VERSION=01.03\nSLIDE_ID=id\nIMAGENUMBER_X={grid[0]}\n"
        f"IMAGENUMBER_Y={grid[1]}\nOBJECTIVE_MAGNIFICATION=40\nCameraImageDivisionsPerSide=1\n"
        "[HIERARCHICAL]\nHIER_COUNT=1\nNONHIER_COUNT=1\nINDEXFILE=Index.dat\n"
        "HIER_0_NAME=Slide zoom level\nHIER_0_COUNT=1\nHIER_0_VAL_0_SECTION=LEVEL\n"
        "NONHIER_0_NAME=Scan data layer\nNONHIER_0_COUNT=1\nNONHIER_0_VAL_0=none\n"
        "[DATAFILE]\nFILE_COUNT=1\nFILE_0=Data0000.dat\n"
        f"[LEVEL]\nOVERLAP_X=0\nOVERLAP_Y=0\nMICROMETER_PER_PIXEL_X={mpp}\n"
        f"MICROMETER_PER_PIXEL_Y={mpp}\nIMAGE_FORMAT=PNG\nIMAGE_FILL_COLOR_BGR=16777215\n"
        f"DIGITIZER_WIDTH={width}\nDIGITIZER_HEIGHT={height}\nIMAGE_CONCAT_FACTOR=0\n"
    )
    content, entries = b"", []
    for (column, row), pixels in tiles.items():
        encoded = encode_image(pixels, "PNG", compress_level=1)
        entries += [row * grid[0] + column, len(content), len(encoded), 0]
        content += encoded
    (directory / "Data0000.dat").write_bytes(content)
    numbers = [15, 0, 19, 0, 27, len(tiles), 0, *entries]  # two roots, a level, then its page
    (directory / "Index.dat").write_bytes(b"01.02id" + struct.pack(f"<{len(numbers)}i", *numbers))
    return file


def write_ndpi(file, planes, mpp, has_restart_index=False):
    """`planes` maps focal offsets to pixels. NDPI is TIFF with 64-bit pointers."""
    content, pointer = bytearray(b"II*\0" + bytes(8)), 4
    for offset, pixels in planes.items():
        encoded = encode_image(pixels, "JPEG", quality=95, subsampling=0, restart_marker_rows=1)
        start = len(content)
        content += encoded + bytes(len(encoded) % 2)
        values_offset = len(content)
        content += struct.pack("<2I3H2x", round(1e4 / mpp), 1, 8, 8, 8) + b"Hamamatsu\0"
        scan_start = encoded.index(b"\xff\xda") + 14
        restarts = [scan_start, *(m.end() for m in re.finditer(rb"\xff[\xd0-\xd7]", encoded))]
        content += struct.pack(f"<{len(restarts)}I", *restarts)
        height, width = pixels.shape[:2]
        magnification = struct.unpack("<i", struct.pack("<f", 40))[0]
        tags = [
            (256, 4, 1, width),
            (257, 4, 1, height),
            (258, 3, 3, values_offset + 8),
            (259, 3, 1, 7),
        ]
        tags += [
            (262, 3, 1, 6),
            (271, 2, 10, values_offset + 16),
            (273, 4, 1, start),
            (277, 3, 1, 3),
        ]
        tags += [(278, 4, 1, height), (279, 4, 1, len(encoded)), (282, 5, 1, values_offset)]
        tags += [
            (283, 5, 1, values_offset),
            (296, 3, 1, 3),
            (65420, 4, 1, 1),
            (65421, 11, 1, magnification),
        ]
        tags += [(65424, 9, 1, offset)]
        tags += [(65426, 4, len(restarts), values_offset + 26)] * has_restart_index
        struct.pack_into("<Q", content, pointer, len(content))
        content += struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHIi", *t) for t in tags)
        pointer = len(content)
        content += bytes(8 + 4 * len(tags))
    file.write_bytes(content)
    return file


def write_aperio(file, pages, **options):
    """`pages` holds the levels and focal planes in storage order."""
    options = {"tile": (240, 240), "compression": "jpeg", "metadata": None} | options
    with tifffile.TiffWriter(file) as writer:
        for pixels in pages:
            writer.write(pixels, description="Aperio Image Library\ntest|MPP = 0.25", **options)
    return file


def write_leica(file, stacks):
    """`stacks` maps each scanned area's (x, y) to its focal planes, at 0.25 µm per pixel."""
    images, pages = "", []
    for (x, y), planes in stacks.items():
        height, width = planes[0].shape[:2]
        dimensions = "".join(
            f'<dimension sizeX="{width}" sizeY="{height}" r="0" z="{z}" ifd="{len(pages) + z}"/>'
            for z in range(len(planes))
        )
        pages += planes
        images += (
            f'<image><pixels>{dimensions}</pixels><view sizeX="{250 * width}" '
            f'sizeY="{250 * height}" offsetX="{250 * x}" offsetY="{250 * y}"/><scanSettings>'
            "<objectiveSettings><objective>40</objective></objectiveSettings><illuminationSettings>"
            "<illuminationSource>brightfield</illuminationSource></illuminationSettings>"
            "</scanSettings></image>"
        )
    macro = (
        f'<image><pixels><dimension sizeX="16" sizeY="16" r="0" ifd="{len(pages)}"/></pixels>'
        '<view sizeX="9000000" sizeY="9000000" offsetX="0" offsetY="0"/><scanSettings>'
        "<illuminationSettings><illuminationSource>brightfield</illuminationSource>"
        "</illuminationSettings></scanSettings></image>"
    )
    xml = (
        '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="9000000" sizeY="9000000">{macro}{images}</collection></scn>'
    )
    options = {"tile": (256, 256), "resolution": (40_000, 40_000), "resolutionunit": "centimeter"}
    with tifffile.TiffWriter(file, bigtiff=True) as writer:
        for pixels in (*pages, np.zeros((16, 16, 3), np.uint8)):
            writer.write(pixels, description=xml, metadata=None, **options)
    return file


def write_ome(file, scenes, levels=(), axes="YXS", metadata=None, **options):
    """`scenes` maps names to arrays. `levels` holds the downsamples to store in SubIFDs."""
    options |= {"photometric": "rgb" if "S" in axes else "minisblack"}
    metadata = {"axes": axes, "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25} | (metadata or {})
    with tifffile.TiffWriter(file, ome=True) as writer:
        for name, pixels in scenes.items():
            writer.write(pixels, subifds=len(levels), metadata=metadata | {"Name": name}, **options)
            for step in levels:
                index = tuple(slice(None, None, step if axis in "XY" else 1) for axis in axes)
                writer.write(pixels[index], subfiletype=1, **options)
    return file


def write_dicom(file, series_id, plane_count=1, size=16):
    """Write one uncompressed level of a DICOM slide."""
    dataset = pydicom.Dataset()
    dataset.update(
        {
            "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
            "SOPInstanceUID": pydicom.uid.generate_uid(),
            "SeriesInstanceUID": series_id,
            "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
            "DimensionOrganizationType": "TILED_FULL",
            "TotalPixelMatrixColumns": size,
            "TotalPixelMatrixRows": size,
            "TotalPixelMatrixFocalPlanes": plane_count,
        }
    )
    dataset.set_pixel_data(np.full((plane_count, size, size, 3), 200, np.uint8), "RGB", 8)
    dataset.NumberOfFrames = plane_count
    dataset.save_as(file, enforce_file_format=True)
    return file
