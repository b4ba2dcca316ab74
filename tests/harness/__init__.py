"""What the tests and the benchmarks both build on: generated data, reference models, and faulty networks."""
