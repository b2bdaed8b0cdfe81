"""The folders and files that we write."""
