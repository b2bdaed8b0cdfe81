"""Running the points of a sweep, here or as SLURM jobs, and comparing them."""
