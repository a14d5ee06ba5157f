"""The order in which two passes take turns."""


def thue_morse(number: int) -> bool:
    """A term of the Thue-Morse sequence. It is balanced and never repeats, so no period of a model falls in with it."""
    return bin(number).count("1") % 2 == 1
