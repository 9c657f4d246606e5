"""An experiment is a label within a team, and has no table. A sweep is one way to fill it with runs."""
