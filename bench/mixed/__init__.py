"""`skyfare bench mixed`: several kinds of load at once, as a YAML file describes them."""
