"""Text that others have chosen."""


def printable(text: str) -> str:
    """Users choose job names and their own; those bytes must not steer a terminal or turn a line around."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else "?" for letter in text)
