"""What follows from a fit. Each result is a batch of evaluations or of further fits, in flat coordinates."""
