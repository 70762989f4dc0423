"""Spelling and parsing of English numbers, and noun pluralization."""

import re

_BELOW_TWENTY = (
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
)  # fmt: skip
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_PLURAL_RULES = (
    ("([^aeiou])y", r"\1ies"), ("(shel|hal|scar|lea|kni)fe?", r"\1ves"), ("mouse", "mice"),
    ("(ss|us|x|ch|sh)", r"\1es"), ("(s)", r"\1"), ("(.)", r"\1s"),
)  # fmt: skip


def spell_number(number: int) -> str:
    """Return `number` in words if it is below 100, and in digits otherwise."""
    if number < 20:
        return _BELOW_TWENTY[number]
    if number >= 100:
        return str(number)
    tens, ones = divmod(number, 10)
    return f"{_TENS[tens - 2]}-{_BELOW_TWENTY[ones]}" if ones else _TENS[tens - 2]


_WORD_VALUES = {spell_number(number): number for number in range(100)}
_WORD_PATTERN = "|".join(sorted(_WORD_VALUES, key=len, reverse=True)).replace("-", "[- ]")
_NUMBER_PATTERN = re.compile(
    rf"\b(?:(?P<digits>\d{{1,3}}(?:,\d{{3}}){{1,3}}|\d{{1,12}})(?!\w|\.\d*[1-9])"
    rf"|(?:(?P<hundreds>{_WORD_PATTERN}|a) )?(?P<hundred>hundred)"
    rf"(?: (?:and )?(?P<rest>{_WORD_PATTERN}))?\b"
    rf"|(?P<word>{_WORD_PATTERN})\b)(?<!\d\.\d)"
)


def parse_first_number(text: str) -> int | None:
    """Return the first number in `text`, written in digits or in words, or None.

    If there is no other number, "no" and "none" count as 0, and "single" as 1.
    """
    text = " ".join(text.lower().split())

    def get_value(word: str | None, default: int) -> int:
        return _WORD_VALUES.get((word or "").replace(" ", "-"), default)

    if not (match := _NUMBER_PATTERN.search(text)):
        quantifier = re.search(r"\b(no|none|single)\b", text)
        return int(quantifier[1] == "single") if quantifier else None
    if match["hundred"]:
        return 100 * get_value(match["hundreds"], 1) + get_value(match["rest"], 0)
    return int(match["digits"].replace(",", "")) if match["digits"] else get_value(match["word"], 0)


def pluralize_noun(noun: str) -> str:
    for suffix, replacement in _PLURAL_RULES:
        plural, count = re.subn(f"{suffix}$", replacement, noun)
        if count:
            return plural
    return noun
