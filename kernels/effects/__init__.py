"""The effects, by family. Each effect's docstring lists the arguments that it takes from its frame, in order."""
