"""What several benchmarks share: the engines that they race, and how they are timed."""
