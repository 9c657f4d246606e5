"""Routing policies replayed on recorded spot markets. docs/routing.md gives the rules."""
