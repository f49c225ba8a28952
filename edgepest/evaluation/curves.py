"""What a training run looked like, epoch by epoch."""

from edgepest.core.settings import Record


class Epoch(Record):
    epoch: float
    train: dict[str, float]
    """The loss and `metrics.overall`, on the augmented batches as they went by."""
    val: dict[str, float]
