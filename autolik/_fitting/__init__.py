"""Finds each dataset's maximum, or why it has none.

The compiled solver settles almost every fit. The rest are looked into from the host, in NumPy, by further batches of
the same kernels, so that only the fits that fail pay, and little more is compiled.
"""
