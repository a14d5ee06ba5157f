import signal
import sys


def main() -> None:
    # While the commands are imported there is nothing to clean up, and Python's own handler would print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from . import _cli

    _cli.main()


if __name__ == "__main__":
    # Under `python -m`, a file of the user's, such as statistics.py, would take the place of a standard module.
    if not sys.flags.safe_path:
        del sys.path[0]
    main()
