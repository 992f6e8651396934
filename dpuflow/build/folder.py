"""A build folder: reading one, and telling its files from a user's."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dpuflow.build.manifest import FORMAT, MANIFEST, VERSION, Manifest
from dpuflow.build.summary import Summary
from dpuflow.errors import InputError
from dpuflow.folders import sha256_of
from dpuflow.plan.local import Runnable
from dpuflow.settings import read_json, validated


class Contents(NamedTuple):
    """What the flow for one kind of device gives, to be written into the folder."""

    files: dict[str, bytes]
    device: Runnable
    exact: Runnable | None
    """In float. None for a model that came already quantized."""
    compiler: str
    summary: Summary


def npz(arrays: dict[str, np.ndarray]) -> bytes:
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    return content.getvalue()


@dataclass(frozen=True)
class Build:
    folder: Path
    manifest: Manifest

    def file(self, name: str) -> Path:
        if name not in self.manifest.files:
            raise InputError(f"{self.folder}: this build has no {name}")
        return self.folder / name


def open_build(folder: str | Path) -> Build:
    """Reads the manifest, and refuses a build whose files are not the ones that were verified."""
    folder = Path(folder)
    document = _manifest_document(folder)
    if document.get("version") != VERSION:
        raise InputError(
            f"{folder / MANIFEST}: has format version {document.get('version')}, and this dpuflow reads "
            f"{VERSION}; build it again, or use the dpuflow that made it"
        )
    manifest = validated(document, Manifest, folder / MANIFEST)
    for name, digest in manifest.files.items():
        if Path(name).name != name or not (folder / name).is_file():
            raise InputError(f"{folder}: the build has lost its file {name}; build it again")
        if sha256_of(folder / name) != digest:
            raise InputError(f"{folder / name}: has changed since it was built and verified; build it again")
    return Build(folder, manifest)


def built_files(folder: Path) -> set[str]:
    """The files that a build wrote into `folder`; none if it is not a build."""
    try:
        listed = _manifest_document(folder).get("files")
    except InputError:
        return set()
    names = [MANIFEST, *listed] if isinstance(listed, dict) else []
    return {name for name in names if (folder / name).is_file()}


def _manifest_document(folder: Path) -> dict[str, object]:
    path = folder / MANIFEST
    if not path.is_file():
        cause = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"{folder}: is not a build: {cause}. `dpuflow build` makes one")
    document = read_json(path)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path}: is not the manifest of a dpuflow build")
    return document
