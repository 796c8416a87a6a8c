"""Published answers are shared, bounded in number, and never pass for newer than they are."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from controller.daemon.published import Published
from controller.errors import GridnapError


def test_nothing_is_made_unasked_and_all_who_ask_share_one_answer():
    made = []
    published = Published(lambda name: made.append(name) or name.upper(), patience_s=60, fresh_s=600, most_kept=2)
    assert made == []
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(published.get, "a" * 50)) == {"A"}
    assert "".join(map(published.get, "bacab")) == "BACAB"
    assert made == ["a", "b", "c", "b"]  # b was the one asked for longest ago


@pytest.mark.parametrize(("ages", "is_given"), [({}, False), ({"usable_s": 600}, True), ({"oldest_s": 600}, True)])
def test_while_a_new_answer_hangs_the_last_is_given_only_if_it_will_do(ages, is_given):
    may_answer = threading.Event()
    may_answer.set()
    published = Published(may_answer.wait, patience_s=60, fresh_s=0.01, **ages)
    assert published.get()
    may_answer.clear()
    published.patience_s = 0.01
    time.sleep(0.2)
    try:
        if is_given:
            assert published.get()
        else:
            with pytest.raises(GridnapError, match="not ready"):
                published.get()
    finally:
        may_answer.set()


def test_a_bug_is_told_without_its_words():
    with pytest.raises(GridnapError, match=r"traceback: KeyError$"):
        Published(lambda: {}["secret"], patience_s=60).get()
