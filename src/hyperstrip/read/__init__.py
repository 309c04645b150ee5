"""From a user's model to a graph: torch's trace and operators, ONNX, scikit-learn."""
