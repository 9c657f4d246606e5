"""Prints the benchmark's report as JSON. `skyfare bench routing` calls it."""

import json
import sys
from pathlib import Path

from bench.routing.report import report
from bench.routing.traces import TraceError
from skyfare.errors import BadInput

if __name__ == "__main__":
    try:
        print(json.dumps(report(Path(sys.argv[1]), starts=int(sys.argv[2]))))
    except TraceError as error:
        print(json.dumps(BadInput(str(error), code="bad_trace", line=error.line).as_json()))
