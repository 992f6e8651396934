"""Warnings: calibration images that do not suit the model, and an INT8 result that follows float badly."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import softmax

from dpuflow.graph import Graph
from dpuflow.heads import box_layout, head_outputs
from dpuflow.model import ClassifierHead, DetectorHead, Head, SegmentationHead
from dpuflow.quantizer.agreement import POOR_DB, Agreement, first_to_differ
from dpuflow.quantizer.detectors import attention, score_maps
from dpuflow.quantizer.survey import Sample

_FEWEST_IMAGES = 16
_FEWEST_RECOGNISED = 8
_FAINT_SCORE = 0.1
_FEW_PIXELS = 0.001
_ADVICE = "Calibrate on pictures like those that the model will see"


class Critic:
    """Watches the calibration images go through the float network."""

    def __init__(self, graph: Graph, head: Head | None) -> None:
        self._graph, self._head = graph, head
        self._layout = box_layout(head, graph) if isinstance(head, DetectorHead) else None
        self._checksums: list[int] = []
        self._blank = self._noisy = self._unrecognised = self._crowded = 0

    def watch(self, sample: Sample, outputs: Sample) -> np.ndarray | None:
        """Gives the map of where a detector sees objects."""
        picture = np.ascontiguousarray(sample[self._graph.inputs[0].name])
        self._checksums.append(zlib.crc32(picture.data))
        if picture.ndim == 4 and min(picture.shape[1:3]) >= 16:
            lines = picture[0, :: picture.shape[1] // 16].astype(float)
            variance, level = lines.var((0, 1)).mean(), np.square(lines).mean()
            self._blank += variance <= 1e-4 * level
            # In a photograph, neighbours differ far less than any two pixels do.
            self._noisy += np.square(np.diff(lines, axis=1)).mean() > variance > 1e-4 * level
        if isinstance(self._head, ClassifierHead):
            scores = outputs[head_outputs(self._head, self._graph)[0].name]
            self._unrecognised += (softmax(scores) if self._head.logits else scores).max() < _FAINT_SCORE
        if isinstance(self._head, SegmentationHead):
            label_maps = (outputs[own.name] for own in head_outputs(self._head, self._graph))
            self._unrecognised += any(_is_one_class(own, self._head.logits) for own in label_maps)
        if self._layout is None:
            return None
        maps = score_maps(self._layout, outputs)
        self._unrecognised += max(scores.max() for scores in maps) < _FAINT_SCORE
        self._crowded += np.mean([(scores > 0.5).mean() for scores in maps]) > 0.75
        return attention(maps)

    @property
    def is_familiar(self) -> bool:
        """False if hardly any picture shows a segmenter more than the background of one of its maps."""
        count = len(self._checksums)
        enough = count - self._unrecognised >= min(count / 4, _FEWEST_RECOGNISED)
        return enough or not isinstance(self._head, SegmentationHead)

    def about_images(self) -> Iterator[str]:
        count, different = len(self._checksums), len(set(self._checksums))
        of_all = f"of {count} calibration images"
        if self._blank > count / 2:
            yield f"{self._blank} {of_all} are blank. {_ADVICE}."
        elif self._noisy > count / 2:
            yield f"{self._noisy} {of_all} look like noise. {_ADVICE}."
        elif self._unrecognised > count * 0.75:
            yield (
                f"The float model recognises nothing in {self._unrecognised} {of_all}. {_ADVICE}, and check "
                "the pre-processing: channel order, mean and scale."
            )
        elif self._crowded > count / 2:
            yield (
                f"The float model sees objects everywhere in {self._crowded} {of_all}. Check the weights, "
                "the head, and the pre-processing: channel order, mean and scale."
            )
        if different < _FEWEST_IMAGES:
            yield (
                f"Too few different calibration images ({different}): other pictures may saturate INT8. "
                "About 100 give the best result."
            )


def _is_one_class(scores: np.ndarray, logits: bool) -> bool:
    labels = scores.argmax(-1) if scores.shape[-1] > 1 else scores > (0 if logits else 0.5)
    return bool(np.bincount(labels.ravel()).max() > (1 - _FEW_PIXELS) * labels.size)


def about_agreement(outputs: Sequence[Agreement], layers: Sequence[Agreement]) -> Iterator[str]:
    worst = min(outputs, key=lambda output: output.snr_db, default=None)
    if worst and worst.snr_db < POOR_DB:
        first = first_to_differ(layers)
        where = f", first at layer '{first.name}'" if first else ""
        yield (
            f"INT8 follows float badly{where}: output '{worst.name}' has a signal-to-noise ratio of "
            f"{worst.snr_db} dB. `dpuflow eval BUILD --layers --images DIR` shows each layer."
        )
