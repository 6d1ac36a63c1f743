"""Reads CSV and JSON Lines as people and spreadsheets save them."""
