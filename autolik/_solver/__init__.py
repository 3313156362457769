"""The iteration, in pure JAX. It knows nothing of names, data or devices. Arrays have the dataset axis last."""
