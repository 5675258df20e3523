"""Quotes other libraries' errors in ours."""

LONGEST = 300


def one_line(error: BaseException) -> str:
    """The start of an error's message, on one line."""
    return " ".join(str(error).split())[:LONGEST].rstrip(".") or type(error).__name__
