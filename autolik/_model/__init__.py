"""A likelihood with named parameters, and what can be asked of it."""

from autolik._model.model import Model, combine

__all__ = ["Model", "combine"]
