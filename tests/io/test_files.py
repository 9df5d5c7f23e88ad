import cv2
import numpy as np
import pandas as pd
import PIL.Image
import pytest

from cytograde import InputError
from cytograde.io import images
from cytograde.io.atomic import write_atomically
from cytograde.io.images import read_image, read_mask
from cytograde.io.tables import read_table, write_table


@pytest.mark.parametrize("name", ["a.png", "a.BMP", "a.tif", "é 细胞.png"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_lossless_formats_give_the_same_pixels(save_image, crop, name, mode):
    file = save_image(name, PIL.Image.fromarray(crop[0]).convert(mode))
    assert np.array_equal(read_image(file).pixels, crop[0])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("full_scale", [4095, 65535])
def test_16_bit_gray_is_scaled_not_clipped(save_image, crop, name, full_scale):
    gray = crop[0][..., 1]
    file = save_image(name, (gray * (full_scale / 255)).round().astype(np.uint16))
    assert np.array_equal(read_image(file).pixels, np.dstack([gray] * 3))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("full_scale", [4095, 65535])
def test_16_bit_color_keeps_its_low_bits(tmp_path, crop, name, full_scale):
    stored = (crop[0] * (full_scale / 255)).round().astype(np.uint16)
    cv2.imwrite(tmp_path / name, stored[..., ::-1])
    assert np.array_equal(read_image(tmp_path / name).pixels, crop[0])


def test_transparent_pixels_are_white(save_image):
    assert (read_image(save_image("a.png", np.zeros((4, 4, 4), np.uint8))).pixels == 255).all()


def test_exif_rotation_is_applied(save_image, crop):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    file = save_image("a.png", np.rot90(crop[0]), exif=exif)
    assert np.array_equal(read_image(file).pixels, crop[0])


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.tif", "a.webp"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.6])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_truncated_image_raises_error_with_file_name(save_image, crop, name, fraction):
    file = save_image(name, crop[0])
    file.write_bytes(file.read_bytes()[: int(fraction * file.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read_image(file)


def test_multi_page_and_oversized_images_are_rejected(save_image, crop, monkeypatch):
    pages = save_image(
        "z.tif", crop[0], save_all=True, append_images=[PIL.Image.fromarray(crop[0])]
    )
    with pytest.raises(InputError, match="several pages"):
        read_image(pages)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match="over 100 pixels"):
        read_image(save_image("a.png", crop[0]))


def create_palette_image(mask, colors):
    image = PIL.Image.fromarray(mask.astype(np.uint8))
    image.putpalette(colors)
    return image


@pytest.mark.parametrize(
    "encode",
    [
        lambda mask: mask,
        lambda mask: mask.astype(np.uint8),
        lambda mask: mask * np.uint8(255),
        lambda mask: mask * np.uint16(300),
        lambda mask: mask[..., None] * np.uint8([0, 0, 1]),
        lambda mask: mask[..., None] * np.uint8([255, 0, 0, 255]),
        lambda mask: create_palette_image(~mask, [255, 0, 0, 0, 0, 0]),
        lambda mask: create_palette_image(mask, [68, 1, 84, 253, 231, 36]),
    ],
)
def test_mask_encodings_give_same_mask(save_image, crop, encode):
    assert np.array_equal(read_mask(save_image("m.png", encode(crop[1]))) > 0, crop[1])


def test_jpeg_mask_has_no_compression_noise(save_image, crop):
    assert np.array_equal(
        read_mask(save_image("m.jpg", crop[1] * np.uint8(255), quality=90)), crop[1]
    )


def test_csv_formulas_are_escaped_and_restored(tmp_path):
    names = ["=1+1", "-a.png", "@x", "+", "'=quoted", "'plain", 'a,"b"', "细胞", "NA", "007"]
    write_table(pd.DataFrame({"image": names, "label": names, "value": -1.5}), tmp_path / "t.csv")
    written = pd.read_csv(tmp_path / "t.csv", keep_default_na=False)
    assert not written["image"].str.match("[=+@-]").any()
    assert (written["value"] == -1.5).all()
    assert read_table(tmp_path / "t.csv")["image"].tolist() == names


def test_interrupted_write_keeps_previous_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "a") as temporary_file:
        temporary_file.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "old")]
