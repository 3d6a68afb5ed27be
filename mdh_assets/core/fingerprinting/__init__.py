"""The fingerprint of the source text that a pipeline reaches. Start with fingerprint.py."""
