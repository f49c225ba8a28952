"""TensorRT engines, and the CUDA devices that run them."""
