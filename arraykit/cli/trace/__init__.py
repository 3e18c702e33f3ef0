"""``arraykit trace``: ``command`` runs a trace file through ``replay``, and ``memory_plot`` draws the result."""
