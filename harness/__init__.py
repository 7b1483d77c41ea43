"""What tests and benchmarks share: real servers, real processes, small models and pictures."""
