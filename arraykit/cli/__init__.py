"""The ``arraykit`` command. Its interface is the command line of ``docs/cli.md``, and not these modules.

- ``arguments`` parses the command line, and ``main`` runs the command and prints its result.
- Each command is a module of its name (``info``, ``preview``), or a folder of its name with a module ``command``. That
  module's ``run`` takes the parsed arguments and returns a ``terminal.Report``; that of ``run/`` returns a status.
- ``inputs/`` finds and opens the files under SRC, and ``parallel/`` spreads them over threads or Dask workers.
- ``terminal`` formats text, and ``output_files`` checks a path before a command writes to it.
"""
