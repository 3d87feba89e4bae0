"""Run a command, and print its seconds and the peak memory of its largest process, as JSON.

A process inherits its parent's peak, so this small one stands between the benchmark and a command.
"""

import json
import resource
import subprocess
import sys
import time


def bytes_of(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    started = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    print(json.dumps([seconds, bytes_of(resource.getrusage(resource.RUSAGE_CHILDREN))]))
    sys.exit(status)
