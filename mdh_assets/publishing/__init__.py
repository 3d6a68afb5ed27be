"""Attempts, and the one path by which rows become a version. Start with publisher.py."""
