"""`skyfare bench fleet`: thousands of light nodes against a real server."""
