"""Loop protocols, rollouts and scoring, shared by the training callback and `stabletrain evaluate`."""
