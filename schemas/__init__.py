"""File formats: ``.proto`` files and the code that ``make schemas`` generates from them."""
