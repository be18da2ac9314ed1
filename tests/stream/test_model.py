"""The happens-before model of random programs."""

from xconform.conformance.stream.programs import HOST, Step, learned

LAUNCH, RECORD = Step("launch", 0, 0), Step("record", 0, 0)
WAIT = Step("wait_event", 1, 0)


def test_wait_covers_work_before_the_record_only():
    assert learned([LAUNCH, RECORD, LAUNCH, WAIT])[-1] == (1, [0])


def test_wait_before_the_record_promises_nothing():
    assert learned([LAUNCH, WAIT, RECORD])[1] == (1, [])


def test_later_record_replaces_the_earlier():
    assert learned([LAUNCH, RECORD, Step("record", 2, 0), WAIT])[-1] == (1, [])


def test_knowledge_passes_through_a_step_that_does_not_read():
    program = [LAUNCH, Step("wait_stream", 1, 0, reads=False), Step("wait_stream", 2, 1)]
    assert learned(program)[1:] == [(1, []), (2, [0])]


def test_what_the_host_has_seen_is_no_news_to_a_stream():
    program = [LAUNCH, RECORD, Step("sync", 0, 0), WAIT]
    assert learned(program)[2:] == [(HOST, [0]), (1, [])]
