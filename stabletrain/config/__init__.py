"""The typed settings and their YAML files. Nothing here imports torch."""
