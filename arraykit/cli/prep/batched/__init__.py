"""``prep`` for photos and small ``.npy`` files, which go through the pipeline's engine in batches.

``flag_pipelines`` builds a pipeline from the flags, and ``pipeline_files`` loads or saves one. ``methods`` plans that
pipeline for each form of file, and ``converter`` runs the plans.
"""
