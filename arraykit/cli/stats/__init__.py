"""``arraykit stats``: the mean, deviation and percentiles of a tree's values.

``command`` adds up what ``measuring`` finds in each file. ``moments`` and ``percentiles`` have the arithmetic, and
``stats_file`` the JSON file that ``prep --normalize`` reads.
"""
