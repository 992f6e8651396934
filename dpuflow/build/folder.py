"""A build folder: reading one, and telling its files from a user's."""

import re
from dataclasses import dataclass
from pathlib import Path

from dpuflow.build.manifest import FORMAT, MANIFEST, VERSION, Manifest
from dpuflow.errors import InputError
from dpuflow.folders import sha256_of
from dpuflow.settings import check_size, read_json, validated

_MOST_MANIFEST_BYTES = 2**26
_BUILT = re.compile(r"(\w{1,30}-)?(model|quantized|float|implicit|test|host)\.(xmodel|onnx|npz)")
"""Whatever a manifest lists, a file of another name is not ours to read or to replace."""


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
    build = read_build(Path(folder))
    for name, digest in build.manifest.files.items():
        path = build.folder / name
        if not (_BUILT.fullmatch(name) and path.is_file()):
            raise InputError(f"{folder}: the build has lost its file {name}; build it again")
        if sha256_of(path) != digest:
            raise InputError(f"{path}: has changed since it was built and verified; build it again")
    return build


def read_build(folder: Path) -> Build:
    """The manifest alone."""
    document = _manifest_document(folder)
    if document.get("version") != VERSION:
        raise InputError(
            f"{folder / MANIFEST}: has format version {document.get('version')}, and this dpuflow reads "
            f"{VERSION}; build it again, or use the dpuflow that made it"
        )
    return Build(folder, validated(document, Manifest, folder / MANIFEST))


def built_files(folder: Path) -> set[str]:
    """The files that a build wrote into `folder`; none if it is not a build."""
    try:
        listed = _manifest_document(folder).get("files")
    except InputError:
        return set()
    names = [MANIFEST, *filter(_BUILT.fullmatch, listed)] if isinstance(listed, dict) else []
    return {name for name in names if (folder / name).is_file()}


def _manifest_document(folder: Path) -> dict[str, object]:
    path = folder / MANIFEST
    if not path.is_file():
        cause = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"{folder}: is not a build: {cause}. `dpuflow build` makes one")
    check_size(path, _MOST_MANIFEST_BYTES)
    document = read_json(path)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path}: is not the manifest of a dpuflow build")
    return document
