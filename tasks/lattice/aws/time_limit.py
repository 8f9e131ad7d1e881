"""Run a profile's credential_process with a time limit, which botocore does not have.

Usage: python time_limit.py SECONDS COMMAND...
"""

import os
import signal
import subprocess
import sys

TIMED_OUT = "gave no answer in time"


def main(seconds: float, command: list[str]) -> int | str:
    # In a session of its own, its children can be ended too, but it cannot prompt on a terminal.
    apart = not os.isatty(0)
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=apart
    )
    try:
        sys.stdout.buffer.write(process.communicate(timeout=seconds)[0])
    except subprocess.TimeoutExpired:
        (os.killpg if apart else os.kill)(process.pid, signal.SIGKILL)
        return TIMED_OUT
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]), sys.argv[2:]))
