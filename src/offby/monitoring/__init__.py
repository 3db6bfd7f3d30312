"""The history of the data: sums by period from many runs, and what has changed in them."""
