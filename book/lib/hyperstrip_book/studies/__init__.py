"""One module for each question: what was seen before, its runs, its contrasts, its reading."""
