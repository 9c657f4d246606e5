"""The checkpoint store's speed, memory and cost to training. docs/checkpoints.md has the method."""
