"""Opponents for PettingZoo's board games. In an observation, plane 0 has the mover's marks and plane 1 the other's."""

import random
from functools import cache

import numpy as np

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def perfect(obs):
    """Plays tic-tac-toe without a mistake, and draws among moves that are equally good."""
    planes = obs["observation"].reshape(9, 2)
    board = tuple((planes[:, 0] - planes[:, 1]).tolist())
    return random.choice(best_moves(board))


@cache
def best_moves(board):
    results = {square: result_of(board, square) for square in range(9) if not board[square]}
    return [square for square, result in results.items() if result == max(results.values())]


@cache
def result_of(board, square):
    """Returns 1, 0 or -1: what the mover gets by taking a square, if both then play perfectly."""
    after = (*board[:square], 1, *board[square + 1 :])
    if any(all(after[i] == 1 for i in line) for line in LINES):
        return 1
    if all(after):
        return 0
    turned = tuple(-mark for mark in after)
    return -result_of(turned, best_moves(turned)[0])


def win_or_block(obs):
    """Plays Connect Four: wins if it can, or else stops a win at the next move, or else drops a disc anywhere."""
    planes = obs["observation"]
    columns = np.flatnonzero(obs["action_mask"]).tolist()
    free_rows = 5 - planes.sum((0, 2))
    for plane in (0, 1):
        discs = planes[:, :, plane].tolist()
        for column in columns:
            if makes_four(discs, free_rows[column], column):
                return column
    return random.choice(columns)


def makes_four(discs, row, column):
    def run(down, right):
        length = 0
        r = row + down
        c = column + right
        while 0 <= r < 6 and 0 <= c < 7 and discs[r][c]:
            length += 1
            r += down
            c += right
        return length

    return any(run(down, right) + run(-down, -right) >= 3 for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)))
