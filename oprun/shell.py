"""Command lines for a user to paste."""

import os
import shlex
from collections.abc import Iterable


def command_line(words: Iterable[object]) -> str:
    """`oprun` and its arguments on one printable line, which a shell reads back as those words."""
    return " ".join(["oprun", *(_quoted(str(word)) for word in words)])


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    spelled = (
        c if c.isprintable() and c not in "\\'" else "".join(f"\\x{b:02x}" for b in os.fsencode(c))
        for c in word
    )
    return f"$'{''.join(spelled)}'"
