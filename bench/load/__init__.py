"""`skyfare bench load`: bursts of concurrent requests, from this machine or from several."""
