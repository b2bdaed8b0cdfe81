"""Learning what `geometry` describes from the episodes of a store: the overlay, a camera, and a scene."""
