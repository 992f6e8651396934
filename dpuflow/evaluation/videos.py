"""Reads a video's frames, and writes its annotated copy."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from dpuflow.errors import InputError

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".webm", ".wmv"}
    | {".h264", ".h265", ".hevc", ".m2ts", ".mjpeg", ".mts", ".ts"}
)
_MOST_BAD_FRAMES = 1000
"""In a row. OpenCV gives the same answer for a damaged frame as for the end."""
_USUAL_RATE = 25


class Video:
    """Close it, which also finishes the `copy`."""

    def __init__(self, path: Path, copy: Path) -> None:
        self.path, self._copy = path, copy
        self._capture, self._writer = cv2.VideoCapture(_spelt(path), cv2.CAP_FFMPEG), cv2.VideoWriter()
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        """In frames, as the file states it. Some formats only let it be estimated."""
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self._rate = round(rate, 2) if 0.01 <= rate <= 600 else _USUAL_RATE

    def frames(self) -> Iterator[np.ndarray]:
        """Upright. Those that cannot be decoded are passed over."""
        failures, is_empty = 0, True
        while failures < _MOST_BAD_FRAMES:
            is_read, frame = self._capture.read()
            failures = 0 if is_read else failures + 1
            if is_read:
                is_empty = False
                yield frame
        if is_empty:
            raise InputError(f"{self.path}: not a video, or a damaged one, or in a codec that OpenCV lacks")

    def write(self, frame: np.ndarray) -> None:
        codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (frame.shape[1], frame.shape[0])
        if not (
            self._writer.isOpened()
            or self._writer.open(_spelt(self._copy), cv2.CAP_FFMPEG, codec, self._rate, size)
        ):
            raise InputError(f"{self.path}: OpenCV cannot write its annotated copy")
        self._writer.write(frame)

    def close(self) -> None:
        self._capture.release()
        self._writer.release()


def _spelt(path: Path) -> str:
    """From the root, so that FFmpeg takes no part of it for a protocol."""
    whole = str(path.absolute())
    if os.fsencode(whole).decode(errors="replace") != whole:
        raise InputError(f"{path}: OpenCV opens only videos whose paths are UTF-8; rename it")
    return whole
