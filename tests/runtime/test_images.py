import struct
import tracemalloc

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from dpuflow.errors import InputError
from dpuflow.graph import Tensor
from dpuflow.images import Samples, check_brightness, find_images, read_image
from dpuflow.model import Preprocessing

PICTURE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
JPEG = cv2.imencode(".jpg", PICTURE)[1].tobytes()


def test_finds_pictures_among_other_files(tmp_path):
    wanted = ["a.JPG", "b.png", "sub folder/é.Jpeg"]
    for name in [*wanted, "notes.txt", "._a.JPG", ".cache/c.jpg", "__MACOSX/d.jpg", "Thumbs.db"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(JPEG)
    (tmp_path / "sub folder/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


def test_an_empty_or_absent_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no pictures"):
        find_images(tmp_path)
    with pytest.raises(InputError, match="absent: no such folder"):
        find_images(tmp_path / "absent")


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (PICTURE[..., 0], PICTURE[..., [0, 0, 0]]),
        (cv2.cvtColor(PICTURE, cv2.COLOR_BGR2BGRA), PICTURE),
        (PICTURE.astype(np.uint16) * 257, PICTURE),
    ],
)
def test_grey_alpha_and_16_bits_become_bgr(tmp_path, stored, expected):
    cv2.imwrite(str(tmp_path / "a.png"), stored)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), expected, strict=True)


def test_exif_turns_the_picture_upright(tmp_path):
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
    (tmp_path / "plain.jpg").write_bytes(JPEG)
    (tmp_path / "turned.jpg").write_bytes(
        JPEG[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + JPEG[2:]
    )
    np.testing.assert_array_equal(
        read_image(tmp_path / "turned.jpg"), np.rot90(read_image(tmp_path / "plain.jpg"), -1)
    )


@pytest.mark.parametrize("content", [b"", b"<html>", JPEG[: len(JPEG) // 2]])
def test_a_broken_picture_is_named(tmp_path, content):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.jpg: not a picture"):
        read_image(tmp_path / "bad.jpg")


def test_samples_are_read_when_asked_for(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), PICTURE)
    samples = Samples(
        [tmp_path / "a.png", tmp_path / "gone.png"], Tensor("x", (1, 40, 60, 3)), Preprocessing()
    )
    (first,) = samples[:1]
    np.testing.assert_allclose(first["x"][0], PICTURE[..., ::-1] / 255, 1e-6)
    with pytest.raises(InputError, match=r"gone\.png"):
        samples[1]


@pytest.mark.parametrize(
    ("name", "mode", "turn"),
    [
        ("a.jpg", "CMYK", 6),
        ("a.tif", "CMYK", 1),
        ("a.png", "P", 8),
        ("a.png", "LA", 5),
        ("a.bmp", "1", 1),
        ("a.webp", "RGB", 3),
    ],
)
def test_other_modes_and_turns_are_read_as_pillow_reads_them(tmp_path, name, mode, turn):
    exif = Image.Exif()
    exif[0x112] = turn
    Image.fromarray(cv2.resize(PICTURE[:2, :3], (60, 40))).convert(mode).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as stored:
        expected = np.asarray(ImageOps.exif_transpose(stored).convert("RGB"))
    assert cv2.absdiff(read_image(tmp_path / name), expected[..., ::-1]).mean() < 2


@pytest.mark.parametrize(("white", "kind"), [(1023, ">u2"), (4095, ">u2"), (127, "u1")])
def test_a_cameras_pgm_file_is_scaled_by_its_own_white(tmp_path, white, kind):
    values = np.round(PICTURE[..., 0] / 255 * white).astype(kind)
    (tmp_path / "a.pgm").write_bytes(b"P5\n# 12 bits\n60 40\n%d\n" % white + values.tobytes())
    assert cv2.absdiff(read_image(tmp_path / "a.pgm")[..., 1], PICTURE[..., 0]).max() <= 1


def test_twelve_bits_in_sixteen_are_not_read_as_black(tmp_path):
    cv2.imwrite(tmp_path / "raw.png", PICTURE.astype(np.uint16) * 16)
    with pytest.raises(InputError, match="uses at most 12"):
        check_brightness([tmp_path / "raw.png"])
    cv2.imwrite(tmp_path / "night.png", PICTURE.astype(np.uint16) // 20 * 257)
    check_brightness([tmp_path / "night.png"])
    np.testing.assert_array_equal(read_image(tmp_path / "night.png"), PICTURE // 20)


@pytest.mark.parametrize("size", [(20_000, 20_000), (70_000, 1)])
def test_a_picture_past_the_limit_is_refused_by_its_header(tmp_path, size):
    (tmp_path / "a.pgm").write_bytes(b"P5 %d %d 255\n" % size)
    with pytest.raises(InputError, match="The limit is"):
        read_image(tmp_path / "a.pgm")


def test_a_thumbnail_does_not_hide_that_a_jpeg_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(cv2, "imdecode", lambda *_: PICTURE)  # As older versions, which report nothing.
    whole = JPEG[:2] + b"\xff\xe1" + struct.pack(">H", len(JPEG) + 2) + JPEG + JPEG[2:]
    (tmp_path / "whole.jpg").write_bytes(whole)
    (tmp_path / "cut.jpg").write_bytes(whole[:-100])
    read_image(tmp_path / "whole.jpg")
    with pytest.raises(InputError, match="damaged"):
        read_image(tmp_path / "cut.jpg")


def test_the_crop_of_a_long_strip_takes_little_memory(tmp_path):
    strip = np.zeros((2, 3000), np.uint8)
    strip[:, 1490:1510] = 255
    cv2.imwrite(tmp_path / "a.png", strip)
    samples = Samples([tmp_path / "a.png"], Tensor("x", (1, 224, 224, 3)), Preprocessing(fit="crop"))
    tracemalloc.start()
    values, peak = samples[0]["x"], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (values.shape, values.min(), peak < 2**23) == ((1, 224, 224, 3), 1, True)


def test_a_webcams_padding_is_no_damage(tmp_path):
    (tmp_path / "a.jpg").write_bytes(JPEG[:-2] + bytes(30) + JPEG[-2:])
    assert read_image(tmp_path / "a.jpg").shape == PICTURE.shape
