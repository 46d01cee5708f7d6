"""The script `l3`."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's own handler would put Ctrl-C off until the command had finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(sys.argv[1:])
