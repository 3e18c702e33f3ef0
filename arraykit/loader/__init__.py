"""The loader that feeds a model from a data set and a transform."""
