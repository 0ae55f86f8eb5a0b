"""Reading a whole data set once, to list all that is wrong with it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..errors import UserError, raise_all, user_facing
from ..progress import progress_bar
from ..workers import single_core_pool, worker_count
from .cases import Case
from .fingerprint import Fingerprint
from .splits import with_groups


def check_cases(
    cases: Sequence[Case], inspect: Callable[[Case], Fingerprint], problems: Sequence[str], subject: object
) -> list[Case]:
    """The cases with their fingerprints and groups. `inspect` reads a case, and raises if it is unfit."""

    def attempt(case: Case) -> Case | str:
        try:
            return replace(case, fingerprint=inspect(case))
        except Exception as error:
            mistake = user_facing(error)
            if mistake and isinstance(error.__cause__ or error, UserError):
                return str(mistake)
            raise

    # Volumes go one at a time: each can take a gigabyte.
    pool = single_core_pool(1 if any(case.image.is_volume for case in cases) else min(8, worker_count()))
    try:
        results = list(progress_bar(pool.map(attempt, cases), total=len(cases), desc="Checking", unit="case"))
    finally:
        pool.shutdown(cancel_futures=True)
    raise_all(list(dict.fromkeys([*problems, *(result for result in results if isinstance(result, str))])), subject)
    return with_groups([result for result in results if isinstance(result, Case)])
