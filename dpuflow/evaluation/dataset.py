"""Labelled pictures, whatever format they came in."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dpuflow_remote import Camera

from dpuflow.errors import InputError


class Truth(NamedTuple):
    label: int
    """One of the model's classes."""
    box: tuple[float, float, float, float] = (0, 0, 1, 1)
    """Left, top, width and height, in pixels or as shares of the picture: see `Dataset.relative`."""
    crowd: bool = False


class Picture(NamedTuple):
    path: Path
    id: int | str
    truths: list[Truth]
    size: tuple[int, int] | None = None
    """The width and height that the labels were drawn on, where they say."""
    camera: Camera | None = None

    def check_size(self, size: tuple[int, int]) -> None:
        if self.size and self.size != size:
            turned = " Its EXIF tag turns it; save it upright." if self.size == size[::-1] else ""
            raise InputError(
                f"{self.path}: is {size[0]}x{size[1]}, and its labels are for "
                f"{self.size[0]}x{self.size[1]}.{turned}"
            )


@dataclass(frozen=True)
class Dataset:
    pictures: list[Picture]
    categories: Mapping[int, int | str]
    """The labels' id for each of the model's classes that they know."""
    notes: list[str]
    """What was left out or assumed."""
    relative: bool = False
