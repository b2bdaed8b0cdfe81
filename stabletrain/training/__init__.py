"""The training run. Only this package knows Lightning."""
