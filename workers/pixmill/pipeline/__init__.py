"""One batch, from its claim to its completion. Start with `run.py`.

`analyze.py` and `caption.py` are the stages. The other files are the steps that they share.
"""
