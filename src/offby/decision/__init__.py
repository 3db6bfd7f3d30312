"""The gates and the verdict. They are decided as data, and `wording.py`, `gate_wording.py` and `news.py` word them."""
