"""Reads picture files, the same way on the host and on a board."""

from pathlib import Path

import cv2
import numpy as np

from .errors import RunError


def read_picture(path: Path) -> np.ndarray:
    """8-bit BGR, turned as its EXIF tag says. An alpha channel is dropped."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise RunError(f"{path}: {error.strerror}") from error
    try:
        picture = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        picture = None
    if picture is None or _is_cut_jpeg(content):
        raise RunError(f"{path}: not a picture, or a damaged one")
    return picture


def _is_cut_jpeg(content: bytes) -> bool:
    """Some versions of OpenCV paint the missing rows grey and report nothing."""
    start_of_image, start_of_scan, end_of_image = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
    return content.startswith(start_of_image) and content.rfind(end_of_image) < content.find(start_of_scan)
