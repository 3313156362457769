"""Fits in files and in pickles. Both hold one plain state, which names nothing private."""
