"""A cluster is a named run that keeps its nodes and takes further commands."""
