"""Stand-ins for CUDA and TensorRT that really run the graph, and complain of misuse."""
