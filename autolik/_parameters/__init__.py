"""Parameter domains, and the three ways of writing a parameter value.

By name, as users do. Flat: the entries that matrices cover, in one vector. In a box: coordinates that each have bounds
of their own, which is all that the solver knows. The last two differ only for simplexes, orderings and covariances.
"""
