"""Where ONNX Runtime defines its session, which libraries import for their annotations."""

from insitu._ort import InferenceSession, IOBinding, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
