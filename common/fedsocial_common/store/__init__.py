"""Stored files and run folders."""
