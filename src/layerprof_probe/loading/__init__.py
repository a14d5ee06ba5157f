"""From a MODEL to the code, the files and the runtime behind it."""
