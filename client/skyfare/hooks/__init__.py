"""Checkpoint hooks, one module for each framework. See docs/hooks.md.

They import only the standard library and that framework, and do nothing outside Skyfare unless given a `directory`.
"""
