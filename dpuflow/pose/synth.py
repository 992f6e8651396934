"""`synth`: rendered scenes of CAD models, as a data set in the BOP format."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from dpuflow_remote import Camera
from dpuflow_remote.optics import nominal_camera
from faster_coco_eval.core import mask as coco_masks

from dpuflow.errors import InputError
from dpuflow.folders import check_replaceable, replacing
from dpuflow.pose.mesh import Mesh, ply_bytes, read_mesh
from dpuflow.pose.render import Size
from dpuflow.pose.scenes import Instance, Rendering, Studio, Variety
from dpuflow.progress import Progress, silent

RECORD_FILE = "synth.json"
FORMAT = "dpuflow-synth"
VERSION = 1
SCENE = Path("train", "000000")
MOST_PICTURES = 100_000
USUAL_VARIETY = Variety()

Document = dict[str, Any]


def synthesize(
    meshes: Sequence[Path],
    output: Path,
    count: int,
    camera: Camera | None = None,
    units: str | None = None,
    seed: int = 0,
    variety: Variety = USUAL_VARIETY,
    progress: Progress = silent,
) -> Document:
    """Every picture shows each mesh once. Picture k depends on the seed, and not on `count`."""
    camera = camera or nominal_camera(640, 480)
    size = _checked_size(camera, count, variety)
    check_replaceable(output, _written_earlier)
    for path in (*meshes, *variety.backgrounds):
        if path.resolve().is_relative_to(output.resolve()):
            raise InputError(f"{path}: lies in the output folder {output}; choose another with -o")
    models = [read_mesh(path, units) for path in meshes]
    studio = Studio(models, camera.matrix, size, variety)
    names = _names(meshes)
    # The finest power of ten at which 16 bits reach the backdrop.
    depth_scale = 10.0 ** np.ceil(np.log10(studio.backdrop / np.iinfo(np.uint16).max))
    with replacing(output, _written_earlier) as folder:
        _write_models(folder, models)
        writer = _SceneWriter(folder / SCENE, camera.matrix, depth_scale, names)
        for index in range(count):
            writer.add(index, studio.render(np.random.default_rng([seed, index])))
            progress("Rendering", index + 1, count)
        writer.finish()
        (fx, _, cx), (_, fy, cy) = camera.matrix[:2].tolist()
        lens = {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "width": size[0], "height": size[1]}
        _write_json(folder / "camera.json", lens | {"depth_scale": depth_scale})
        record = {"format": FORMAT, "version": VERSION, "pictures": count, "seed": seed, "size": size}
        record["objects"] = [
            {"id": id_, "name": name, "diameter_mm": mesh.diameter}
            for id_, (name, mesh) in enumerate(zip(names, models, strict=True), 1)
        ]
        _write_json(folder / RECORD_FILE, record)
    return record


def _checked_size(camera: Camera, count: int, variety: Variety) -> Size:
    if camera.size is None:
        raise InputError("the camera does not give the size of its pictures; pass --size")
    if not 1 <= count <= MOST_PICTURES:
        raise InputError(f"a data set has from 1 to {MOST_PICTURES} pictures, not {count}")
    if not 0.02 <= variety.span[0] <= variety.span[1] <= 1:
        raise InputError("--span takes the least share of the picture and then the most, from 0.02 to 1")
    return camera.size


def _names(meshes: Sequence[Path]) -> list[str]:
    stems = [path.stem for path in meshes]
    if twice := [stem for stem in stems if stems.count(stem) > 1]:
        raise InputError(f"two meshes are named '{twice[0]}', and each file's name becomes a class")
    return stems


def _write_models(folder: Path, meshes: Sequence[Mesh]) -> None:
    (folder / "models").mkdir()
    facts = {}
    for id_, mesh in enumerate(meshes, 1):
        (folder / "models" / f"obj_{id_:06d}.ply").write_bytes(ply_bytes(mesh))
        facts[id_] = {"diameter": mesh.diameter}
        for axis, (low, high) in zip("xyz", mesh.bounds.T.tolist(), strict=True):
            facts[id_] |= {f"min_{axis}": low, f"size_{axis}": high - low}
    _write_json(folder / "models" / "models_info.json", facts)


class _SceneWriter:
    def __init__(self, folder: Path, matrix: np.ndarray, depth_scale: float, names: list[str]) -> None:
        self._folder, self._depth_scale = folder, depth_scale
        self._camera = {"cam_K": matrix.ravel().tolist(), "depth_scale": depth_scale}
        self._tables: Document = {"scene_camera": {}, "scene_gt": {}, "scene_gt_info": {}}
        categories = [{"id": id_, "name": name} for id_, name in enumerate(names, 1)]
        self._coco: Document = {"info": {}, "images": [], "annotations": [], "categories": categories}
        for name in ("rgb", "depth", "mask", "mask_visib"):
            (folder / name).mkdir(parents=True)

    def add(self, index: int, rendering: Rendering) -> None:
        picture, depth, instances = rendering
        self._write_picture(f"rgb/{index:06d}.jpg", picture)
        self._write_picture(f"depth/{index:06d}.png", np.round(depth / self._depth_scale).astype(np.uint16))
        self._tables["scene_camera"][index] = self._camera
        self._tables["scene_gt"][index] = [_truth(id_, own.pose) for id_, own in enumerate(instances, 1)]
        self._tables["scene_gt_info"][index] = [_visibility(own) for own in instances]
        height, width = depth.shape
        image = {"id": index, "file_name": f"rgb/{index:06d}.jpg", "width": width, "height": height}
        self._coco["images"].append(image)
        for number, own in enumerate(instances):
            self._write_picture(f"mask/{index:06d}_{number:06d}.png", own.mask)
            self._write_picture(f"mask_visib/{index:06d}_{number:06d}.png", own.visible)
            if own.visible.any():
                ids = {"id": len(self._coco["annotations"]) + 1, "image_id": index, "category_id": number + 1}
                self._coco["annotations"].append(ids | _annotation(own))

    def finish(self) -> None:
        for name, document in (self._tables | {"scene_gt_coco": self._coco}).items():
            _write_json(self._folder / f"{name}.json", document)

    def _write_picture(self, name: str, pixels: np.ndarray) -> None:
        (self._folder / name).write_bytes(cv2.imencode(Path(name).suffix, pixels)[1].tobytes())


def _truth(id_: int, pose: np.ndarray) -> Document:
    return {"obj_id": id_, "cam_R_m2c": pose[:, :3].ravel().tolist(), "cam_t_m2c": pose[:, 3].tolist()}


def _visibility(instance: Instance) -> Document:
    whole, visible = instance.whole, cv2.countNonZero(instance.visible)
    pixels = np.column_stack([whole.columns, whole.rows]).astype(np.int32)
    return {
        "bbox_obj": cv2.boundingRect(pixels) if visible else [-1] * 4,
        "bbox_visib": cv2.boundingRect(instance.visible) if visible else [-1] * 4,
        "px_count_all": len(pixels),
        "px_count_valid": cv2.countNonZero(instance.mask),
        "px_count_visib": visible,
        "visib_fract": visible / max(len(pixels), 1),
    }


def _annotation(instance: Instance) -> Document:
    """As in BOP's own COCO files, the box takes in the hidden parts and the mask does not."""
    runs = coco_masks.encode(np.asfortranarray(instance.visible // 255))
    return {
        "bbox": cv2.boundingRect(instance.mask),
        "area": cv2.countNonZero(instance.visible),
        "iscrowd": 0,
        "segmentation": {"size": runs["size"], "counts": runs["counts"].decode()},
    }


def _write_json(path: Path, document: object) -> None:
    path.write_text(json.dumps(document), encoding="utf-8")


def _written_earlier(folder: Path) -> set[str]:
    """The entries that hold nothing but an earlier run's files."""
    try:
        record = json.loads((folder / RECORD_FILE).read_text(encoding="utf-8"))
        if record["format"] != FORMAT:
            return set()
        ours = _files(min(record["pictures"], MOST_PICTURES), len(record["objects"]))
    except (OSError, ValueError, KeyError, TypeError):
        return set()
    present = {path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()}
    return {path.parts[0] for path in ours} - {path.parts[0] for path in present - ours}


def _files(pictures: int, objects: int) -> set[Path]:
    scene = [f"scene_{name}.json" for name in ("camera", "gt", "gt_info", "gt_coco")]
    for index in range(pictures):
        scene += [f"rgb/{index:06d}.jpg", f"depth/{index:06d}.png"]
        scene += [
            f"{kind}/{index:06d}_{k:06d}.png" for kind in ("mask", "mask_visib") for k in range(objects)
        ]
    models = [f"models/obj_{id_:06d}.ply" for id_ in range(1, objects + 1)]
    others = (RECORD_FILE, "camera.json", "models/models_info.json", *models)
    return {*map(Path, others), *(SCENE / name for name in scene)}
