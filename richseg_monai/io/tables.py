"""CSV tables: read as people and spreadsheets save them, written so that no cell becomes a formula."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..errors import UserError

FORMULA = r"[=+\-@\t\r]"
PATH_COLUMNS = {"input", "output", "image", "case"}


def as_cell(column: str, value: object) -> object:
    if isinstance(value, str) and re.match(FORMULA, value):
        # With "./" a path is still the same path to a program.
        return ("./" if column in PATH_COLUMNS else "'") + value
    return value


def format_table(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(as_cell("", column) for column in columns)
    writer.writerows([as_cell(column, row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def comparable(text: str) -> str:
    """Text without the differences that typing and spreadsheets add: case, spacing, Unicode forms, and 12.0 for 12."""
    plain = " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").casefold().split())
    return re.sub(r"^(\d+)\.0+$", r"\1", plain)


def column_key(heading: str) -> str:
    return re.sub(r"[\s_-]+", "", comparable(heading))


def read_table(path: Path, required: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
    """Rows by lower-case heading. `required` maps each needed column to the other headings that it may have."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    lines = text.split("\n")
    for start, line in enumerate(lines[:20]):
        separator = max(",;\t|", key=line.count)
        try:
            rows = csv.reader(
                (f"{row}\n" for row in lines[start:]), delimiter=separator, skipinitialspace=True, strict=False
            )
            columns = [column_key(heading) for heading in next(rows)]
            for name, others in required.items():
                if found := [key for key in (name, *map(column_key, others)) if key in columns]:
                    if columns.count(found[0]) > 1:
                        raise UserError(f"{path} has two columns named '{found[0]}'. Keep one of them.")
                    columns[columns.index(found[0])] = name
            if not set(required) <= set(columns):
                continue
            cells = [[re.sub(f"^(\\./|')(?={FORMULA})", "", cell.strip()) for cell in row] for row in rows]
        except csv.Error as error:
            raise UserError(f"{path} is not a CSV table ({error}). Save it as 'CSV UTF-8'.") from None
        table = []
        for number, row in enumerate(cells, start + 2):
            if not any(row):
                continue
            record = dict(zip(columns, row, strict=False))
            if any(row[len(columns) :]):
                raise UserError(f"{path}, row {number}: more cells than headings. Quote names that hold '{separator}'.")
            if empty := [name for name in required if not record.get(name)]:
                raise UserError(f"{path}, row {number}: the '{empty[0]}' cell is empty. Fill it in, or remove the row.")
            table.append(record)
        return table
    raise UserError(f"{path} needs a heading row with the columns {', '.join(required)}.")
