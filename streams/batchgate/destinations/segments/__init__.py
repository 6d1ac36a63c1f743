"""Cuts a stored file into segments at record boundaries."""
