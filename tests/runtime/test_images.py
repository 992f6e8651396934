import struct

import cv2
import numpy as np
import pytest

from dpuflow.errors import InputError
from dpuflow.graph import Tensor
from dpuflow.images import Samples, find_images, read_image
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
