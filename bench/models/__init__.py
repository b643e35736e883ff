"""Exporters and downloaders of the models that the benchmarks run."""
