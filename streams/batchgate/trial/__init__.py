"""Tries a policy on the simulated shell, or finds one, before it meets a real destination."""
