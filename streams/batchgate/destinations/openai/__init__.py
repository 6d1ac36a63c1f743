"""Batches go to an OpenAI-compatible model server."""
