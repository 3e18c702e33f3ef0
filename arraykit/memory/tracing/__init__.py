"""Recording what a pool allocates.

``observers`` reports each request and free to watchers, such as the trace file. ``timeline`` reduces those events to a
curve and the owners of its peak, and ``recorder`` saves such summaries for ``arraykit run --report``.
"""
