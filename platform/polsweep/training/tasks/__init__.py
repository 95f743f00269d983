"""What a run learns: how items become batches, losses and scores."""

from polsweep.training.tasks.base import Task
from polsweep.training.tasks.classification import ImageTask, PixelTask, SegmentationTask
from polsweep.training.tasks.reconstruction import ReconstructionTask

TASK_TYPES: dict[str, type[Task]] = {
    "pixel": PixelTask,
    "image": ImageTask,
    "segmentation": SegmentationTask,
    "reconstruction": ReconstructionTask,
}
