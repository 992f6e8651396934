"""The plan of a build: ordered steps over named tensors."""

import hashlib
import json
from pathlib import Path
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Tuple

import numpy as np

from .errors import RunError

PLAN_VERSION = 1
MANIFEST_FILE = "manifest.json"
ARRAYS_FILE = "host.npz"

Step = Dict[str, Any]
Arrays = Dict[str, np.ndarray]


class Tensor(NamedTuple):
    """float32, or with a fix point int8 that stands for `value * 2**-fix_point`. Maps are NHWC."""

    shape: Tuple[int, ...]
    fix_point: Optional[int]


class Plan:
    """It never changes, so threads may share one. `arrays` are the host operators' weights."""

    def __init__(self, document: Mapping[str, Any], arrays: Arrays) -> None:
        if document.get("version") != PLAN_VERSION:
            raise RunError(
                f"the plan has version {document.get('version')}, and this runtime reads version "
                f"{PLAN_VERSION}. Build the model again."
            )
        self.digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
        self.arrays = arrays
        self.classes: List[str] = document["classes"]
        self.tensors = {
            name: Tensor(tuple(tensor["shape"]), tensor["fix_point"])
            for name, tensor in document["tensors"].items()
        }
        self.preprocess: Step = document["steps"][0]
        self.network: List[Step] = document["steps"][1:-1]
        self.decode: Step = document["steps"][-1]


def load_plan(folder: Path, key: str = "plan") -> Plan:
    try:
        document = json.loads((folder / MANIFEST_FILE).read_text(encoding="utf-8-sig"))[key]
        if not any(step.get("arrays") for step in document["steps"]):
            return Plan(document, {})
        with np.load(str(folder / ARRAYS_FILE), allow_pickle=False) as arrays:
            return Plan(document, dict(arrays))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"{folder} is not a whole dpuflow build: {error}") from error
