"""The likelihood of the common parameters, once the latent ones are integrated or maximised out. Pure JAX.

`slots` lays out a dataset's rows by level. `joint` is their log-density together with the effects', whose curvature is
an `arrow`. `level_sums` is its tuned form. `modes` maximises it, and `peak` integrates around that. `marginal` makes
the objective, with the determinant's derivatives from `volume`, and `summary` reports on each level. All are written
for one dataset, with the axis of rows or levels last.
"""
