"""All that leans on how JAX or XLA happens to work. `tests/test_backend.py` fails when a trick stops working."""
