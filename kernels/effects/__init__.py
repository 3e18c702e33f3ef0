"""The effects, by family. Each docstring lists the arguments that it takes from its frame, in order."""
