"""A service is a set of replica runs behind one address. This touches no machine: it submits and cancels runs."""
