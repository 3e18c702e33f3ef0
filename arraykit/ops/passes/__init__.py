"""The passes that do every operator's work. There are four kinds: image, effect, view and array."""
