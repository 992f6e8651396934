"""The one interpreter of plans, for `run`, `eval`, `bench` and users' applications."""

from time import perf_counter
from typing import Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from .boxes import Thresholds
from .engines import EngineOpener
from .engines.onnx import to_nchw
from .errors import RunError
from .fixed import exponential_table
from .host import host_function
from .kernels import Kernels
from .plan import Arrays, Plan, Step
from .preprocess import Placement, boxes_in_frame

PHASES = ("preprocess", "inference", "host", "postprocess")
TOP_CLASSES = 5


class Prediction(NamedTuple):
    """Best first. A classifier gives its top five and no boxes; a raw head gives only `outputs`."""

    boxes: np.ndarray
    """(left, top, right, bottom) in the frame's pixels."""
    scores: np.ndarray
    labels: np.ndarray
    outputs: Arrays
    """A raw head's tensors in float32, with maps in NCHW as the source model gives them."""
    seconds: Dict[str, float]
    """For each of PHASES. The frames of a batch all report the time of the whole batch."""


class Interpreter:
    """It owns its engines and buffers, so each thread needs its own."""

    def __init__(
        self, plan: Plan, open_engine: EngineOpener, thresholds: Thresholds, kernels: Optional[Kernels] = None
    ) -> None:
        if not (0 <= thresholds.confidence <= 1 and 0 <= thresholds.nms <= 1 and thresholds.limit >= 1):
            raise RunError(f"confidence and nms go from 0 to 1, and the limit from 1 up; got {thresholds}")
        self.plan = plan
        self.classes = plan.classes
        self.thresholds = thresholds
        self.kernels = kernels or Kernels(plan)
        self._steps = [self._prepare(step, open_engine) for step in plan.network]
        last_reader = {name: index for index, step in enumerate(plan.network) for name in step["inputs"]}
        self._spent = [
            {name for name in step["inputs"] if last_reader[name] == index} - set(plan.decode["inputs"])
            for index, step in enumerate(plan.network)
        ]

    def predict(self, frame: np.ndarray) -> Prediction:
        """`frame` is BGR, as OpenCV reads it."""
        return self.predict_batch([frame])[0]

    def predict_batch(self, frames: Sequence[np.ndarray]) -> List[Prediction]:
        seconds = dict.fromkeys(PHASES, 0.0)
        start = perf_counter()
        prepared = [self.kernels.preprocess(frame) for frame in frames]
        batch = [{self.plan.preprocess["output"]: values} for values, _ in prepared]
        seconds["preprocess"] = perf_counter() - start
        for (phase, run), spent in zip(self._steps, self._spent):
            start = perf_counter()
            run(batch)
            seconds[phase] += perf_counter() - start
            for values in batch:
                for name in spent:
                    del values[name]
        start = perf_counter()
        predictions = [
            self._decode(values, place, frame, seconds)
            for values, (_, place), frame in zip(batch, prepared, frames)
        ]
        seconds["postprocess"] = perf_counter() - start
        return predictions

    def trace(self, frame: np.ndarray) -> Arrays:
        """Every tensor that a step reads or writes for this frame."""
        values = {self.plan.preprocess["output"]: self.kernels.preprocess(frame)[0]}
        for _, run in self._steps:
            run([values])
        return values

    def _prepare(self, step: Step, open_engine: EngineOpener) -> Tuple[str, Callable[[List[Arrays]], None]]:
        if step["step"] == "host":
            function = host_function(step, self.plan, self.kernels)

            def run_host(batch: List[Arrays]) -> None:
                for values in batch:
                    values[step["output"]] = function(*(values[name] for name in step["inputs"]))

            return "host", run_host
        engine = open_engine(step, self.plan)

        def run_engine(batch: List[Arrays]) -> None:
            feeds = [
                {name: np.ascontiguousarray(values[name]) for name in step["inputs"]} for values in batch
            ]
            for values, outputs in zip(batch, engine.run_batch(feeds)):
                values.update(outputs)

        return "inference", run_engine

    def _decode(
        self, values: Arrays, place: Placement, frame: np.ndarray, seconds: Dict[str, float]
    ) -> Prediction:
        step = self.plan.decode
        if step["kind"] == "boxes":
            boxes, scores, labels = self.kernels.detect(values, self.thresholds)
            boxes = boxes_in_frame(boxes, place, frame.shape[1], frame.shape[0])
            return Prediction(boxes, scores, labels, {}, seconds)
        no_boxes = np.zeros((0, 4), np.float32)
        if step["kind"] == "classes":
            scores = self._class_scores(values[step["inputs"][0]].reshape(-1))
            labels = np.argsort(-scores, kind="mergesort")[:TOP_CLASSES]
            return Prediction(no_boxes, scores[labels], labels, {}, seconds)
        outputs = {
            name: to_nchw(self.kernels.dequantize(values[name], self.plan.tensors[name].fix_point))
            for name in step["inputs"]
        }
        return Prediction(no_boxes, np.zeros(0, np.float32), np.zeros(0, np.int64), outputs, seconds)

    def _class_scores(self, raw: np.ndarray) -> np.ndarray:
        fix_point = self.plan.tensors[self.plan.decode["inputs"][0]].fix_point
        if not self.plan.decode["softmax"]:
            return self.kernels.dequantize(raw, fix_point)
        return self.kernels.softmax(raw, None if fix_point is None else exponential_table(fix_point))
