"""What benchmark.py and stress.py share, and the peers that the benchmark runs."""
