"""Special functions that are accurate, and twice differentiable in every argument."""
