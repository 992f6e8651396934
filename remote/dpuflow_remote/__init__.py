"""dpuflow's runtime: `Model(folder).predict(frame)`. It needs Python 3.6, NumPy and OpenCV."""

from .errors import RunError
from .model import Model, Stream
from .optics import Camera
from .prediction import Prediction

__all__ = ["Camera", "Model", "Prediction", "RunError", "Stream"]
