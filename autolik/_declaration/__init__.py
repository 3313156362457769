"""What the user said: the density, the domains and the response, and the models that are made from a model."""
