"""Set the test bed up, and run a command on it if one is given.

python -m tests.support.bed [COMMAND...]
"""

import os
import sys

from tests.support import npu
from tests.support.bed.build import BedError


def main(command):
    if not npu.AVAILABLE and not command:
        print(f"Tests that need an NPU are skipped: {npu.OBSTACLE}")
        return
    try:
        variables = os.environ | npu.environment()
    except BedError as error:
        sys.exit(str(error))
    if command:
        os.execvpe(command[0], command, variables)


if __name__ == "__main__":
    main(sys.argv[1:])
