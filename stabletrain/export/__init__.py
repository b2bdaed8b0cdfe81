"""Writing a model and its card for others, in a folder or on the Hub."""
