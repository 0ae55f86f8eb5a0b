"""Mistakes that a user can put right, and how they reach the terminal."""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """Its message names the file, the cause and the way out. Commands show it without a traceback."""


def user_facing(error: BaseException | None) -> UserError | None:
    """The user's mistake or the file system's refusal behind an error, which MONAI wraps several times over."""
    while error is not None:
        if isinstance(error, UserError):
            return error
        if isinstance(error, OSError) and error.strerror:
            where = f"{error.filename}: " if error.filename else ""
            return UserError(f"{where}{error.strerror}. Put that right, then run the command again.")
        error = error.__cause__
    return None


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the process with just the message. SystemExit is the one error that MONAI's runner does not wrap."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. Finished work is kept.") from None
    except Exception as error:
        if mistake := user_facing(error):
            raise SystemExit(f"Error: {mistake}") from None
        raise


def raise_all(problems: Sequence[str], subject: object) -> None:
    if problems:
        listed = "".join(f"\n  - {problem}" for problem in problems)
        raise UserError(f"{subject} has {len(problems)} problem{'s' * (len(problems) > 1)}:{listed}")


def nearest_name(name: str, known: Sequence[str]) -> str:
    return get_close_matches(name, known, n=1, cutoff=0)[0]
