"""What is said of an exception, and of a chain of them."""

import errno
import json
from functools import reduce

import numpy as np
import pandas as pd
import pytest
import yaml

from slm_lab.lib.errors import RunError
from slm_lab.process.failures import describe, is_from_machine, user_traceback


def caught(function):
    with pytest.raises(Exception) as raised:
        function()
    return raised.value.with_traceback(raised.tb.tb_next)


def read_price():
    return pd.DataFrame({"price": [1]})["prize"]


def load_prices():
    try:
        json.loads("{")
    except ValueError as error:
        raise OSError("no prices") from error


def test_an_error_that_a_library_raised_twice_shows_the_line_that_called_it():
    text = user_traceback(caught(read_price))
    assert '["prize"]' in text
    assert text.count("Traceback") == 1


def test_both_errors_of_raise_from_are_shown_in_order():
    first, second = user_traceback(caught(load_prices)).split("That led to this error:")
    assert 'json.loads("{")' in first
    assert 'raise OSError("no prices") from error' in second


def test_an_error_in_a_handler_is_shown_unless_the_first_was_suppressed():
    def handle(suppresses):
        try:
            read_price()
        except KeyError:
            if suppresses:
                raise OSError("second") from None
            return 1 / 0

    assert user_traceback(caught(lambda: handle(False))).endswith("ZeroDivisionError: division by zero")
    text = user_traceback(caught(lambda: handle(True)))
    assert "KeyError" not in text


def test_an_error_that_wraps_the_users_has_the_users_place():
    wrapper = RunError("it failed")
    wrapper.__cause__ = caught(read_price)
    assert describe(wrapper).endswith(f"(test_failures.py, line {read_price.__code__.co_firstlineno + 1})")


def test_a_librarys_cython_is_not_the_users_code():
    assert "(test_failures.py, line" in describe(caught(lambda: np.random.default_rng(0).integers(0)))


def test_the_users_line_is_kept_above_many_frames_of_a_library():
    def dump():
        yaml.safe_dump(reduce(lambda inner, _: [inner], range(30), object()))

    text = user_traceback(caught(dump))
    assert "yaml.safe_dump(" in text
    assert "RepresenterError" in text
    assert text.count('File "') == 20


def test_the_errors_of_a_group_are_shown():
    def gather():
        raise ExceptionGroup("two sensors", [caught(read_price)])

    assert '["prize"]' in user_traceback(caught(gather))


def test_a_chain_may_be_a_circle():
    error = caught(load_prices)
    error.__cause__.__cause__ = error
    assert user_traceback(error).count("Traceback") == 2
    assert not is_from_machine(error)
    error.__cause__.__context__ = OSError(errno.ENOSPC, "full")
    assert is_from_machine(error)
