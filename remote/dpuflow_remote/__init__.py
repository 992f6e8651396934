"""dpuflow's runtime: `Model(folder).predict(frame)`. It needs Python 3.6, NumPy and OpenCV."""

from .errors import RunError
from .interpreter import Prediction
from .model import Model

__all__ = ["Model", "Prediction", "RunError"]
