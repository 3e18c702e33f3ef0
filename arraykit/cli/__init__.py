"""The ``arraykit`` command. Its interface is the command line of ``docs/cli.md``, and not these modules."""
