"""Runs on every node, on the standard library of Python 3.9 or later. It opens every connection itself."""
