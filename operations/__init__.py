"""What an operator does to a whole installation: backup, restore, retention and key rotation."""
