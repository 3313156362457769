"""What follows from parameter values alone, before there are data: bounds and simulation."""
