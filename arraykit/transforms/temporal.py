"""The transform that chooses the frames of a clip."""

from arraykit.data.sample import Sample
from arraykit.fn._video import temporal_subsample
from arraykit.ops.temporal import FRAME_COUNT
from arraykit.transforms.base import Transform, When
from arraykit.transforms.targets import images_of


class UniformTemporalSubsample(Transform):
    """Keeps frames of each clip at even distances, from its first to its last. A shorter clip has some repeated.

    Put it first: only those frames of a video file are then decoded.

    Args:
        num_samples: The frames of the result.

    Example:
        T.Compose([T.UniformTemporalSubsample(8), T.Resize(224)])
    """

    def __init__(self, num_samples: int, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.num_samples = FRAME_COUNT(self.name, "num_samples", num_samples)

    def takes_clips(self) -> bool:
        return True

    def add_operators(self, sample: Sample, when: When) -> Sample:
        if when is not None:
            raise ValueError(f"{self.name}: it must apply to all samples; give it no p, and put it in no random choice")
        images = images_of(sample).items()
        clips = {name: x for name, x in images if not (field := x.builder.field_of(x)) or len(field.shape) > 3}
        if not clips:
            raise ValueError(f"{self.name}: the samples have no clip; declare one with ak.data.Video")
        return sample.with_nodes({name: temporal_subsample(x, self.num_samples) for name, x in clips.items()})
