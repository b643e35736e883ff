"""Checks of accuracy on trained models. Run them with `bench` in PYTHONPATH."""
