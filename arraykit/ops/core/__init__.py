"""What all operators are built on: declarations, checks of arguments, geometry, randomness and eager calls."""
