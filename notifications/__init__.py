"""Tells people and programs about runs, by email and by signed webhook."""
