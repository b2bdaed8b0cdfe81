"""Scoring. A protocol picks clips and measures them, a source draws them, and `run` shares that work among ranks."""
