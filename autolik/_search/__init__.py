"""Finds each dataset's maximum, or why it has none.

The compiled solver settles almost every fit. The rest are looked into from the host, in NumPy, by further batches of
the same compiled kernels, so that only the fits that fail pay, and little more is compiled.
Arrays have the dataset axis first, and points are in box coordinates.
"""
