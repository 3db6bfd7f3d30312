"""The gates and the verdict. They are decided as data, and `wording.py` alone puts them into words."""
