"""Reads a camera's intrinsics from the file that a calibration wrote."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from dpuflow_remote import Camera

from dpuflow.errors import InputError
from dpuflow.settings import read_text

_MATRIX_KEYS = ("camera_matrix", "cameraMatrix", "cam_K", "K", "mtx")
_DISTORTION_KEYS = ("distortion_coefficients", "dist_coeffs", "distCoeffs", "dist_coeff", "dist", "D")
_SIZE_KEYS = (("image_width", "image_height"), ("width", "height"))
_DISTORTION_LENGTHS = (4, 5, 8, 12, 14)


def read_camera(path: Path) -> Camera:
    """OpenCV's FileStorage, a ROS camera_info file, or BOP's camera.json."""
    text = read_text(path).lstrip()
    try:
        return _camera(_entries(text))
    except (cv2.error, SystemError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: is not valid YAML, XML or JSON") from error
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise InputError(f"{path}: is not a camera's intrinsics: {error}") from error


def pinhole_matrix(values: Any) -> np.ndarray:
    """Raises ValueError unless these are the nine numbers of a camera matrix, row by row."""
    matrix = np.array(values, float).ravel()
    if len(matrix) != 9 or not np.isfinite(matrix).all():
        raise ValueError("a camera matrix has nine numbers")
    if min(matrix[0], matrix[4]) <= 0 or matrix[[3, 6, 7, 8]].tolist() != [0, 0, 0, 1]:
        raise ValueError("a camera matrix has the rows (fx, 0, cx), (0, fy, cy) and (0, 0, 1)")
    return matrix.reshape(3, 3)


def _entries(text: str) -> dict[str, Any]:
    if text.startswith(("%YAML", "<?xml")):
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return _plain(storage.root())
    document = json.loads(text) if text.startswith("{") else yaml.load(text, yaml.BaseLoader)
    return document if isinstance(document, dict) else {}


def _plain(node: cv2.FileNode) -> Any:
    if node.isMap():
        return {key: _plain(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
    if node.isSeq():
        return [_plain(node.at(index)) for index in range(node.size())]
    return node.string() if node.isString() else node.real()


def _camera(entries: dict[str, Any]) -> Camera:
    matrix, distortion = _numbers(entries, _MATRIX_KEYS), _numbers(entries, _DISTORTION_KEYS)
    if matrix is None and {"fx", "fy", "cx", "cy"} <= set(entries):
        matrix = np.array([entries["fx"], 0, entries["cx"], 0, entries["fy"], entries["cy"], 0, 0, 1], float)
    if matrix is None:
        raise ValueError("it has no camera_matrix, and no fx, fy, cx and cy")
    if entries.get("distortion_model") in ("equidistant", "fisheye") or float(
        entries.get("fisheye_model", 0)
    ):
        raise ValueError("a fisheye lens is not supported; undistort the pictures first")
    if distortion is None and (
        unread := [key for key in entries if key.lower().startswith("dist") and key != "distortion_model"]
    ):
        raise ValueError(f"'{unread[0]}' is not a known key; name it distortion_coefficients")
    if distortion is not None and not distortion.any():
        distortion = None
    if distortion is not None and not (
        len(distortion) in _DISTORTION_LENGTHS and np.isfinite(distortion).all()
    ):
        raise ValueError("OpenCV's distortion has 4, 5, 8, 12 or 14 coefficients")
    sizes = [(int(entries[w]), int(entries[h])) for w, h in _SIZE_KEYS if w in entries and h in entries]
    if sizes and not 1 <= min(sizes[0]) <= max(sizes[0]) <= 16384:
        raise ValueError("each side of its pictures is from 1 to 16384")
    return Camera(pinhole_matrix(matrix), distortion, sizes[0] if sizes else None)


def _numbers(entries: dict[str, Any], keys: tuple[str, ...]) -> np.ndarray | None:
    given = next((entries[key] for key in keys if key in entries), None)
    if given is None:
        return None
    return np.array(given["data"] if isinstance(given, dict) else given, float).ravel()
