"""What runs inside a pod before the agent does: on the image's own Python, 3.9 or later, with the standard library."""
