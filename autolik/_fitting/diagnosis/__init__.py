"""Finds out why the solver stopped short of a regular maximum.

`pursuit` and `examination` gather evidence, by further batches of the solver's own kernels. `classification` turns it
into a status, and evaluates nothing. Every number on which that turns is in `thresholds`.
"""
