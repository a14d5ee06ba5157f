import signal


def main() -> None:
    # While the commands are imported there is nothing to clean up, and Python's own handler would print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from . import _cli

    _cli.main()


if __name__ == "__main__":
    main()
