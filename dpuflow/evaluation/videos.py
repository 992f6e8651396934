"""Reads a video's frames, and writes its annotated copy."""

import os
import re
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
_COUNT_THEIR_FRAMES = (".3gp", ".avi", ".m4v", ".mov", ".mp4")
"""For the others OpenCV multiplies the rate by the duration, which may be that of the sound."""
_WHOLE_VIDEO = 0.9
"""The share of its counted frames that an undamaged video gives at least."""
_MATROSKA_SIZE = re.compile(rb"(?s)\x1a\x45\xdf\xa3.*?\x18\x53\x80\x67\x01\0(.{6})")
"""The bytes that an MKV or WebM file says are to follow, unless it was written as a stream."""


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
        self._given = self._skipped = 0

    def frames(self) -> Iterator[np.ndarray]:
        """Upright. Those that cannot be decoded are passed over."""
        failures = 0
        while failures < _MOST_BAD_FRAMES:
            is_read, frame = self._capture.read()
            if is_read:
                self._given += 1
                self._skipped += failures
                yield frame
            failures = 0 if is_read else failures + 1
        if not self._given:
            raise InputError(f"{self.path}: not a video, or a damaged one, or in a codec that OpenCV lacks")

    def is_damaged(self) -> bool:
        """Known once all frames have been read."""
        if self._skipped:
            return True
        if self.path.suffix.lower() in _COUNT_THEIR_FRAMES:
            return self._given < _WHOLE_VIDEO * self.length
        with self.path.open("rb") as file:
            stated = _MATROSKA_SIZE.match(file.read(128))
        return bool(stated and int.from_bytes(stated[1]) > self.path.stat().st_size)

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
