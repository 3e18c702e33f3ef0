"""The data pipeline: graph, plan and executor."""

from arraykit.errors import SampleError, StorageError
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.definition import pipeline_def
from arraykit.pipeline.pipeline import Pipeline

__all__ = ["Batch", "Pipeline", "SampleError", "StorageError", "pipeline_def"]
