"""Writes a checkpoint's model as ckpt, MindIR or ONNX."""
