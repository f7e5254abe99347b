"""The named columns of a table, checked, and with each episode's rows together."""

import hashlib
import unicodedata
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from slm_lab.data.cells import Cell, NumberReader, number_in
from slm_lab.data.keys import KEY, TableKeys
from slm_lab.data.sheets import folded, open_sheet
from slm_lab.env.contract import BrokenContract
from slm_lab.env.precision import LARGEST_INTEGER, ValueRange
from slm_lab.lib.actions import Value
from slm_lab.lib.errors import InputError, SpecError, suggest
from slm_lab.process.failures import describe

MOST_BYTES = 2_000_000_000
MOST_CELLS = 200_000_000  # in the named columns
MOST_CHOICES = 1_000
BLOCK = 8192  # rows that are worked on at once
_ROWS_COMPARED = 100  # at the end of each episode, to find a payment at its last row
_FEWEST_COMPARED = 10  # episodes; with fewer, noise could look like such a payment
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null"}
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}


class TableColumn(NamedTuple):
    role: str  # the key that names it
    name: str
    is_label: bool = False  # its cells are told apart, and need not be numbers


@dataclass(frozen=True, eq=False)
class Table:
    """Episodes are in the order of their labels, so it does not matter how the file interleaves them."""

    name: str
    ends: np.ndarray  # [E], one past each episode's last row
    rows: np.ndarray | range  # [N], the number of each row in the file
    obs: np.ndarray  # [N, D], as float32 unless some column needs float64
    actions: np.ndarray  # [N, A], likewise; for a discrete column, indices into `values`
    values: tuple[Value, ...]
    rewards: np.ndarray
    terminated: np.ndarray | None
    probabilities: np.ndarray | None

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.ends, prepend=0)

    @cached_property
    def digest(self) -> str:
        """A digest of the numbers, which is the same however the file is saved."""
        whole = hashlib.sha256(repr((self.obs.shape, self.actions.shape, self.values)).encode())
        for column in (self.ends, *self.obs.T, *self.actions.T, self.rewards, self.terminated, self.probabilities):
            whole.update(b"none" if column is None else column.data)
        return whole.hexdigest()[:16]

    @cached_property
    def ends_matter(self) -> bool:
        """Whether the last rows hold the episodes' outcomes, which training would lose unless they are terminal."""
        last = abs(self.rewards[self.ends - 1]).sum(dtype=float)
        holds_most = 2 * last > abs(self.rewards).sum(dtype=float)
        return bool(holds_most or np.median(self.lengths) == 1 or self._last_rewards_stand_out())

    def _last_rewards_stand_out(self) -> bool:
        """Returns whether the reward changes over twice as much at the last row as at any of the rows before it."""
        lengths = self.lengths
        changes = []
        for distance in range(1, _ROWS_COMPARED + 1):
            rows = self.ends[lengths > distance] - distance
            if len(rows) < _FEWEST_COMPARED:
                break
            changes.append(abs(self.rewards[rows] - self.rewards[rows - 1]).mean(dtype=float))
        return len(changes) > 1 and changes[0] > 2 * max(changes[1:])

    def refuse_first(self, is_wrong: np.ndarray, column: str, cause: str, start: int = 0) -> None:
        """Refuses the first wrong row among those from `start` on."""
        if is_wrong.any():
            raise Cell(self.name, self.rows[start + is_wrong.argmax()], column).fault(cause)


def read_table(keys: TableKeys) -> Table:
    """Returns the named columns of a table. The last table is cached until its file changes."""
    path = keys.path
    if not path.is_file():
        raise SpecError(f"{KEY}.table", f"there is no file {keys.table}. Paths are relative to the spec's folder.")
    status = path.stat()
    if status.st_size > MOST_BYTES:
        cause = f"{path.name} has {status.st_size:,} bytes, and the limit is {MOST_BYTES:,}"
        raise SpecError(f"{KEY}.table", f"{cause}. Keep fewer rows or columns.")
    try:
        return _read(path, (status.st_mtime_ns, status.st_size), _columns_of(keys))
    except InputError:
        raise
    except UnicodeDecodeError:
        raise SpecError(f"{KEY}.table", f"{path.name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except Exception as error:
        raise SpecError(f"{KEY}.table", f"{path.name} cannot be read: {describe(error)}") from error


def _columns_of(keys: TableKeys) -> tuple[TableColumn, ...]:
    columns = [TableColumn("episode", keys.episode, is_label=True)]
    columns += [TableColumn("obs", name) for name in keys.obs]
    columns += [TableColumn("action", name, keys.discrete) for name in keys.action]
    columns.append(TableColumn("reward", keys.reward))
    if isinstance(keys.terminated, str):
        columns.append(TableColumn("terminated", keys.terminated))
    if keys.probability is not None:
        columns.append(TableColumn("probability", keys.probability))
    return tuple(columns)


@lru_cache(maxsize=1)
def _read(path: Path, stamp: tuple[int, int], columns: tuple[TableColumn, ...]) -> Table:
    """Reads a table. `stamp` is only part of the cache's key.

    Each column is freed once its compact form is made, since the columns take twice the memory of the table.
    """
    cells = _Cells(path, columns)
    values: tuple[Value, ...] = ()
    by_role: dict[str, list[TableColumn]] = {}
    for column in columns:
        by_role.setdefault(column.role, []).append(column)
        if column.role == "action" and column.is_label:
            values = cells.number_choices(column)
    ends = cells.sort_by_episode(columns[0])
    optional = {role: cells.take(by_role[role][0]) for role in ("terminated", "probability") if role in by_role}
    table = Table(
        name=path.name,
        ends=ends,
        rows=cells.row_numbers(),
        rewards=cells.take_rewards(by_role["reward"][0]),
        actions=cells.take_matrix(by_role["action"]),
        obs=cells.take_matrix(by_role["obs"]),
        values=values,
        terminated=optional["terminated"] != 0 if "terminated" in optional else None,
        probabilities=optional.get("probability"),
    )
    if table.terminated is not None:
        name = by_role["terminated"][0].name
        table.refuse_first(optional["terminated"] != table.terminated, name, "should be 0 or 1, or true or false")
        is_early = table.terminated.copy()
        is_early[ends - 1] = False
        table.refuse_first(
            is_early,
            name,
            f"is true, but that episode has later rows. Give each episode its own value of '{columns[0].name}', and "
            "keep its rows in time order.",
        )
    return table


class _Cells:
    """The named columns of a file: numbers as float64, and labels as indices into `labels`."""

    def __init__(self, path: Path, columns: tuple[TableColumn, ...]) -> None:
        self.file = path.name
        sheet = open_sheet(path, [column.name for column in columns])
        positions = _positions(columns, sheet.header, self.file)
        size = sheet.most_rows()
        if size * len(columns) > MOST_CELLS:
            cause = f"{self.file} has {size:,} rows of {len(columns)} named columns"
            raise SpecError(f"{KEY}.table", f"{cause}, and the limit is {MOST_CELLS:,} cells")
        self.numbers = NumberReader(self.file, sheet.separator)
        self.labels: dict[TableColumn, dict[str, int]] = {column: {} for column in columns if column.is_label}
        arrays = {column: np.empty(size, np.int32 if column.is_label else float) for column in columns}
        all_rows = np.empty(size, np.int32)
        count = 0
        for rows, chunk in sheet.chunks(positions, [positions[columns.index(column)] for column in self.labels]):
            if not len(rows):
                continue
            place = slice(count, count + len(rows))
            all_rows[place] = rows
            for column, cells in zip(columns, chunk, strict=True):
                if column.is_label:
                    arrays[column][place] = self._indices(cells, rows, column)
                else:
                    arrays[column][place] = self.numbers.read(cells, rows, column.name)
            count += len(rows)
        if not count:
            raise SpecError(f"{KEY}.table", f"{self.file} has no rows under its header")
        self.rows = all_rows[:count]
        self.arrays = {column: array[:count] for column, array in arrays.items()}

    def number_choices(self, column: TableColumn) -> tuple[Value, ...]:
        """Returns a discrete column's values in order, and makes its cells indices into those."""
        labels = list(self.labels[column])
        indices = self.arrays[column]
        parsed: list[Value]
        if np.isfinite([number_in(label) for label in labels]).all():
            first_rows = self.rows[[(indices == index).argmax() for index in range(len(labels))]]
            numbers = self.numbers.read(np.array(labels, object), first_rows, column.name).tolist()
            is_whole = all(number.is_integer() and abs(number) < LARGEST_INTEGER for number in numbers)
            parsed = [int(number) for number in numbers] if is_whole else numbers
            values = sorted(set(parsed))
        else:
            counts = np.bincount(indices).tolist()
            commonest = {label.casefold(): label for _, label in sorted(zip(counts, labels, strict=True))}
            parsed = [commonest[label.casefold()] for label in labels]
            values = [commonest[word] for word in sorted(commonest)]
        self.arrays[column] = np.array([values.index(value) for value in parsed], np.int32)[indices]
        return tuple(values)

    def sort_by_episode(self, column: TableColumn) -> np.ndarray:
        """Puts each episode's rows together, and returns where each episode ends."""
        self.numbers.refuse_doubt()
        labels = list(self.labels.pop(column))
        numbers = np.array([number_in(label) for label in labels])
        by_label = np.array(labels, object).argsort()
        if np.isfinite(numbers).all():
            by_label = by_label[numbers[by_label].argsort(kind="stable")]
            self._refuse_twins(column, labels, numbers, by_label)
        episodes = self.arrays.pop(column)
        ranks = by_label.argsort()
        lengths = np.zeros(len(labels), int)
        for start in range(0, len(episodes), BLOCK):
            block = episodes[start : start + BLOCK]
            block[:] = ranks[block]
            np.add.at(lengths, block, 1)
        if (episodes[1:] < episodes[:-1]).any():
            order = episodes.argsort(kind="stable").astype(np.int32)
            del episodes, block
            for array in (self.rows, *self.arrays.values()):
                array[:] = array[order]
        return lengths.cumsum()

    def row_numbers(self) -> np.ndarray | range:
        """Returns the rows' numbers, which take no room where none was skipped or moved."""
        first = int(self.rows[0])
        return range(first, first + len(self.rows)) if (np.diff(self.rows) == 1).all() else self.rows

    def take(self, column: TableColumn) -> np.ndarray:
        values = self.arrays.pop(column)
        values += 0  # a spreadsheet saves -0.0 as 0
        return values

    def take_rewards(self, column: TableColumn) -> np.ndarray:
        rewards = self.take(column)
        largest = max(rewards.argmin(), rewards.argmax(), key=lambda row: abs(rewards[row]))
        if abs(rewards[largest]) > np.finfo(np.float32).max:
            raise Cell(self.file, self.rows[largest], column.name).fault("is too large for a reward. Scale it down.")
        return rewards.astype(np.float32)

    def take_matrix(self, columns: list[TableColumn]) -> np.ndarray:
        is_wide = any(self._needs_float64(column) for column in columns)
        matrix = np.empty((len(columns), len(self.rows)), np.float64 if is_wide else np.float32)
        for values, column in zip(matrix, columns, strict=True):
            values[:] = self.take(column)
        return matrix.T

    def _refuse_twins(self, column: TableColumn, labels: list[str], numbers: np.ndarray, order: np.ndarray) -> None:
        """Refuses labels such as 7 and 7.0, which may or may not be one episode."""
        ordered = numbers[order]
        twins = np.flatnonzero((ordered[1:] == ordered[:-1]) & (abs(ordered[1:]) < LARGEST_INTEGER))
        if twins.size:
            first, second = sorted(order[twins[0] : twins[0] + 2])
            cell = Cell(self.file, self.rows[(self.arrays[column] == second).argmax()], column.name)
            raise cell.fault(
                f"holds {labels[second]!r}, and an earlier row holds {labels[first]!r}. If these are one episode, "
                "write its label the same way in every row. If they are different episodes, start their labels with a "
                "letter."
            )

    def _needs_float64(self, column: TableColumn) -> bool:
        values = self.arrays[column]
        seen = ValueRange()
        for start in range(0, len(values), BLOCK):
            seen.add(values[start : start + BLOCK])
        try:
            return seen.needs_float64(may_be_wide=False) or bool(seen.size > np.finfo(np.float32).max)
        except BrokenContract:
            cell = Cell(self.file, self.rows[abs(values).argmax()], column.name)
            raise cell.fault(f"reaches {seen.size:g}, which is too large to standardise") from None

    def _indices(self, cells: np.ndarray, rows: np.ndarray, column: TableColumn) -> list[int]:
        known = self.labels[column]
        indices = []
        for row, cell in zip(rows.tolist(), cells, strict=True):
            label = unicodedata.normalize("NFC", cell.strip())
            if label not in known:
                _check_label(label, len(known), column.role, Cell(self.file, row, column.name))
                known[label] = len(known)
            indices.append(known[label])
        return indices


def _check_label(label: str, earlier: int, role: str, cell: Cell) -> None:
    if label.casefold() in _MISSING:
        raise cell.fault(f"holds {label!r}, which stands for a missing value" if label else "is empty")
    if role == "episode" and label.casefold().rstrip(":") in _SUMMARIES:
        raise cell.fault(f"holds {label!r}, so that row seems to be a summary of the others. Delete the row.")
    if role == "action" and earlier >= MOST_CHOICES:
        raise cell.fault(
            f"exceeds the limit of {MOST_CHOICES:,} different values. If the action is continuous, remove `discrete`."
        )


def _positions(columns: tuple[TableColumn, ...], header: list[str], file: str) -> list[int]:
    """Returns where each column is in the header. A name that is spelt exactly comes before one that is like it."""
    roles: dict[int, str] = {}
    folded_header = list(map(folded, header))
    for role, name, _ in columns:
        wanted = folded(name)
        matches = [position for position, title in enumerate(header) if title == name]
        matches = matches or [position for position, title in enumerate(folded_header) if title == wanted]
        if not matches:
            hint = suggest(name, [title[:60] for title in header if title])
            raise SpecError(f"{KEY}.{role}", f"{file} has no column '{name}'. {hint}".strip())
        if len(matches) > 1:
            cause = f"columns {matches[0] + 1} and {matches[1] + 1} of {file} are both called '{name}'"
            raise SpecError(f"{KEY}.{role}", f"{cause}. Rename one.")
        if matches[0] in roles:
            raise SpecError(
                f"{KEY}.{role}",
                f"'{name}' is already named in {roles[matches[0]]}. Each column can be used for only one key, and obs "
                "must list only what is known before the row's action is chosen.",
            )
        roles[matches[0]] = role
    return list(roles)
