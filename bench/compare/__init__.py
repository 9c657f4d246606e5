"""`skyfare bench compare`: the same requests against Skyfare, dstack and SkyPilot."""
