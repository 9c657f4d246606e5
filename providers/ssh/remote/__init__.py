"""The program that Skyfare runs on a host, sent afresh with each call so that nothing is installed there.

It uses the standard library of Python 3.9 alone. `providers.ssh.sessions` sends these modules in the order of MODULES.
"""

MODULES = ("claims", "folders", "survey", "ending", "surroundings", "starting", "main")
