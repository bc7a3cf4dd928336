"""How many tokens a text takes, guessed without a tokenizer and rather too high than too low."""

import string

_LIGHT = (string.ascii_lowercase + " ").encode()
_DIGITS = string.digits.encode()


def tokens(text: str) -> int:
    """Many tokenizers give each digit a token, so a table of numbers takes three times what prose does."""
    data = text.encode(errors="replace")
    heavy = data.translate(None, _LIGHT)
    marks = len(heavy.translate(None, _DIGITS))
    return ((len(data) - len(heavy)) * 28 + marks * 70 + (len(heavy) - marks) * 120 + 99) // 100


def clip(text: str, budget: int, gap: str = " […] ") -> str:
    """Within `budget` tokens, or else `gap` alone. The beginning stays, and the end, where errors are."""
    length, short = len(text), text
    while length and (size := tokens(short)) > budget:
        length = max(length * budget // size - 4, 0)
        short = f"{text[: length - length // 4]}{gap}{text[len(text) - length // 4 :]}"
    return short
