"""One reader per format, one episode store, and the training windows cut from it."""
