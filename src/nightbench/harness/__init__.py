"""Measures one suite. It needs only NumPy, SciPy, nvidia-ml-py and the frameworks being measured.

`run` hands a job to `cases`, `existing` or `kernelbench`. Each supervises child processes, and only
those import a framework or the user's code.
"""
