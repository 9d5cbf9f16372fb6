"""The side of flakesift that runs inside pytest."""
