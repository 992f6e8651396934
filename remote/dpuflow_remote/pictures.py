"""Reads picture files, the same way on the host and on a board."""

import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .errors import RunError

_ALL_BITS = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
_NETPBM = re.compile(rb"P[56](?:(?:\s|#.*\n)+(\d{1,9})){3}")
"""It captures the last number of the header, which is the value of white."""


def read_picture(path: Path) -> np.ndarray:
    """8-bit BGR, turned as its EXIF tag says. An alpha channel is dropped."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise RunError(f"{path}: {error.strerror}") from error
    picture = _decoded(content, cv2.IMREAD_COLOR)
    if picture is None or _is_cut_jpeg(content):
        raise RunError(f"{path}: not a picture, or a damaged one")
    header = _NETPBM.match(content[:4096])
    if header and int(header.group(1)) not in (255, 65535):
        # Cameras of 10 and 12 bits write these, and OpenCV does not look at the header's white.
        return cv2.convertScaleAbs(_decoded(content, _ALL_BITS), alpha=255 / int(header.group(1)))
    return picture


def _decoded(content: bytes, flags: int) -> Any:
    try:
        return cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        return None


def _is_cut_jpeg(content: bytes) -> bool:
    """Some versions of OpenCV paint the missing rows grey and report nothing."""
    start_of_image, start_of_scan, end_of_image = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
    if not content.startswith(start_of_image):
        return False
    place = 2
    # The application segments come first, and may hold a thumbnail with markers of its own.
    while b"\xff\xe0" <= content[place : place + 2] <= b"\xff\xef":
        place += 2 + int.from_bytes(content[place + 2 : place + 4], "big")
    return content.rfind(end_of_image) < content.find(start_of_scan, place)
