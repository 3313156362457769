"""What a fit says of single rows, fitted or new.

`reading` finds the `Rows`. `laws` summarises each row's response at given parameters, and `effects` supplies the values
of its levels or averages over them. `quantiles`, `predictions`, `residuals` and `goodness` are made from those.
"""
