"""What is scored: each protocol picks its clips, measures them and sums them up."""
