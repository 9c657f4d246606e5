"""Drives the real reconciler and the real agent endpoints through seeded histories of faults, on a moved clock."""
