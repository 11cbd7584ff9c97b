import pickle

from nightbench.harness.existing import events


def test_an_event_that_is_being_written_is_read_once_it_is_whole(tmp_path):
    line = (pickle.dumps(events.Idle("why")).hex() + "\n").encode()

    class Growing:
        """As a file whose writer goes on between two reads."""

        def __init__(self, *reads):
            self.reads = reads

        open = __enter__ = seek = lambda self, *_: self
        __exit__ = lambda self, *_: None  # noqa: E731

        def __iter__(self):
            return iter(self.reads)

    reader = events.Reader(tmp_path)
    reader._path = Growing(line, line[:10], line[10:])
    assert list(reader.new_events()) == [events.Idle("why")]
    reader._path = tmp_path / "events"
    reader._path.write_bytes(2 * line)
    assert list(reader.new_events()) == [events.Idle("why")]
