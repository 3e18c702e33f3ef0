"""``arraykit run`` puts this folder on ``PYTHONPATH``, so that each Python process starts by its ``sitecustomize``."""
