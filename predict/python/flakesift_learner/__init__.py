"""Learns, scores and explains flakesift's models."""
