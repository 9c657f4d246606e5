"""Takes runs from queued to ended, one short step at a time.

`step` decides, in one transaction on the short pool, and calls no cloud. `machines` does what that asks of a cloud,
under a lease on the long pool, and writes down the answer. Both read everything from the database, so a message that
is lost or doubled changes nothing.
"""
