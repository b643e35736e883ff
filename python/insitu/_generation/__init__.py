"""Text generation from the folders that optimum and onnxruntime-genai write."""

from insitu._generation.generator import Generator

Generator.__module__ = "insitu"

__all__ = ["Generator"]
