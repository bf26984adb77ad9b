"""Speed, as ratios to a peer in the same run: `make benchmarks`."""
