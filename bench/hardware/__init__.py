"""Measures what a CPU can do, as a ceiling for the timings and as data for the scheduler."""
