"""Readers: which bytes and values make each row of a data set. They decode nothing."""
