"""Functions of tensors: distances, World Stability and intervals."""
