"""Runs a function of one tile over a whole batch: tile shapes, blocks, threads and devices."""
