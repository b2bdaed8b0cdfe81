"""World Stability: from a real frame, away and back again."""
