"""Functions of the parameters that users derive, bound or profile."""
