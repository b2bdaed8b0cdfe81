"""What several protocols measure with: distances, real motion and the checks."""
