"""What libraries need of these tools to run a model, for when ONNX Runtime is not installed."""
