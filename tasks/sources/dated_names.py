"""The dates in files' names."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from subzarr.errors import InputError

_DIGITS = {"Y": 4, "y": 2, "j": 3, "m": 2, "d": 2, "H": 2, "M": 2, "S": 2}
_WORDS = {"b": "[a-z]{3}", "B": "[a-z]{3,9}"}


class DatedNames:
    """`form` is as for `strftime`, and may stand anywhere in a name."""

    def __init__(self, form: str) -> None:
        parts = re.split("%(.?)", form)
        texts, codes = parts[::2], parts[1::2]
        known = [*_DIGITS, *_WORDS]
        if not {*codes} <= {*known} or len({*codes}) < len(codes) or not {*codes} & {"Y", "y"}:
            raise InputError(
                f"--time-from-name takes a form with a year, such as %Y.%m.%d, not {form!r}; "
                f"it knows %{', %'.join(known)}, once each"
            )
        pattern = re.escape(texts[0])
        for number, code in enumerate(codes):
            # Between separators, a number may lack its zeros.
            apart = code in "jmd" and texts[number] and (texts[number + 1] or code == codes[-1])
            pattern += _WORDS.get(code) or rf"\d{{{1 if apart else _DIGITS[code]},{_DIGITS[code]}}}"
            pattern += re.escape(texts[number + 1])
        self._form, start = form, r"(?<!\d)" * (not texts[0])
        self._patterns = [re.compile(rf"{start}{pattern}{end}", re.I) for end in (r"(?!\d)", "")]

    def step_of(self, path: str) -> int:
        """From its last part, or else from its folders."""
        for text in (path.rpartition("/")[2], path):
            for pattern in self._patterns:
                if len(dates := self._dates(pattern.findall(text))) > 1:
                    raise InputError(
                        f"the date of {path} could be {' or '.join(dates.values())}; add to "
                        "--time-from-name the text that stands beside the right one"
                    )
                if dates:
                    return int(dates.popitem()[0].replace(tzinfo=UTC).timestamp())
        raise InputError(f"{path} has no date of the form {self._form}; check --time-from-name")

    def _dates(self, texts: list[str]) -> dict[datetime, str]:
        found = {}
        for text in texts:
            with suppress(ValueError):
                found[datetime.strptime(text, self._form)] = text
        return found
