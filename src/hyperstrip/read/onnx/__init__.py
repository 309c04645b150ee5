"""ONNX files, run as torch calls."""
