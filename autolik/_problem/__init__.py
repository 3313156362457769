"""A model with its data, as the host sees it: something to evaluate, to take expectations of, and to solve."""
