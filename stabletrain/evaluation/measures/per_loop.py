from stabletrain.evaluation.measures.distances import Distances, load_distances  # noqa: F401
