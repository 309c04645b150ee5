"""One module for each question: what was seen before, its runs, its contrasts and its reading."""
