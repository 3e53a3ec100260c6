"""Speed beside the peers, and checks on real data. `python -m benchmarks --help` lists them."""
