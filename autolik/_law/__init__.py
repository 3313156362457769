"""The law of a scalar response, by its formulas where it has them and otherwise by quadrature."""
