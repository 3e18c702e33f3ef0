"""What every transform is."""

from arraykit.data.sample import Sample
from arraykit.pipeline.graph.parameters import ParameterHandle

When = ParameterHandle | None
"""A parameter that is 0 for the samples that must pass unchanged, or None if a transform applies to all."""


class Transform:
    """A step of a recipe. It holds only its arguments, and does its work by adding operators to a graph."""

    def add_to_graph(self, sample: Sample, when: When = None) -> Sample:
        """Adds operators to the current pipeline, and returns the fields as they are afterwards."""
        raise NotImplementedError
