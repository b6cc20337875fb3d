"""Writing a record and reading it back."""

import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from repairer.record import events
from repairer.record.log import Recorder, RecordReader, is_live, load_state
from repairer.stops import Stop
from tests.record.samples import baseline, proposed, started, stopped


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.jsonl"


def line(event):
    return msgspec.json.encode(event) + b"\n"


def recorder_for(path, **options):
    recorder = Recorder(path, **options)
    recorder.emit(started())
    return recorder


def notes(path):
    return [note.text for note in load_state(path).notes]


def test_a_reader_follows_what_listeners_hear(path):
    recorder, reader, heard = recorder_for(path), RecordReader(path), []
    assert len(reader.read()) == 1
    recorder.listeners.append(heard.append)
    recorder.emit(baseline())
    recorder.emit(proposed(1))
    assert (reader.read(), reader.read(), len(heard)) == (heard, [], 2)
    recorder.close()


def test_a_record_cut_at_any_byte_reads_and_resumes(path):
    first, rest = line(started()), line(events.Noted("café", at=5))
    for cut in range(len(rest)):
        path.write_bytes(first + rest[:cut])
        assert notes(path) == []
        Recorder(path).close(events.Noted("resumed"))
        assert notes(path) == ["resumed"]


def test_the_clock_continues_from_the_last_event(path):
    path.write_bytes(line(started()) + line(events.Noted("x", at=5000)))
    Recorder(path).close(stopped())
    assert 5000 <= load_state(path).seconds < 6000


def test_threads_write_whole_lines(path):
    recorder = recorder_for(path)
    texts = [str(n) * 5000 for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(recorder.emit, map(events.Noted, texts)))
    recorder.close()
    assert sorted(notes(path)) == sorted(texts)


def test_a_slow_listener_delays_no_other_thread_and_gets_the_events_in_order(path):
    recorder, heard = recorder_for(path), []
    entered, released = threading.Event(), threading.Event()

    def slow(event):
        entered.set()
        assert released.wait(20)
        heard.append(event.text)

    recorder.listeners.append(slow)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(recorder.emit, events.Noted("first"))
        assert entered.wait(20)
        recorder.emit(events.Noted("second"))
        assert (notes(path), heard) == (["first", "second"], [])
        released.set()
        recorder.close(events.Noted("last"))
        assert heard == ["first", "second", "last"]
        first.result()


def test_an_event_that_a_listener_emits_reaches_every_listener_after_its_cause(path):
    recorder, heard = recorder_for(path), []

    def answer(event):
        if event.text == "cause":
            recorder.emit(events.Noted("effect"))

    recorder.listeners += [answer, lambda event: heard.append(event.text)]
    recorder.emit(events.Noted("cause"))
    recorder.close()
    assert heard == notes(path) == ["cause", "effect"]


def test_the_stop_stays_the_last_line(path):
    recorder = recorder_for(path)
    recorder.close(stopped())
    recorder.emit(events.Noted("late"))
    assert isinstance(RecordReader(path).read()[-1], events.RunStopped)


def test_one_writer_at_a_time(path):
    recorder = recorder_for(path)
    assert is_live(path)
    with pytest.raises(Stop, match="still going"):
        Recorder(path)
    recorder.close()
    assert not is_live(path)


def test_secrets_never_reach_the_file(path):
    recorder_for(path, secrets=['sk-"fake"-0123']).close(events.Noted('key sk-"fake"-0123.'))
    assert notes(path) == ["key [secret]."]


@pytest.mark.parametrize("placeholder", ["", "x", "1", "text", "none"])
def test_a_local_server_s_placeholder_key_does_not_corrupt_the_record(path, placeholder):
    recorder_for(path, secrets=[placeholder]).close(events.Noted("x = 1"))
    assert notes(path) == ["x = 1"]


def test_text_that_is_not_unicode_is_spelt_out(path):
    recorder_for(path).close(events.Noted("caf\udce9"))
    assert notes(path) == ["caf\\udce9"]


def test_a_full_disk_leaves_only_whole_lines(path):
    path.write_bytes(line(started()))
    script = (
        "import sys, pathlib; from repairer.record import events, log\n"
        "log.Recorder(pathlib.Path(sys.argv[1])).emit(events.Noted('x' * 9000))"
    )
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
    )
    assert b"File too large" in done.stderr
    assert path.read_bytes() == line(started())


def test_events_from_a_later_release_are_skipped(path):
    later = b'{"event":"new_kind"}\n\n{"event":"noted","text":"x","new_field":1}\r\n'
    path.write_bytes(line(started()) + later)
    assert notes(path) == ["x"]


@pytest.mark.parametrize("opened_by", [load_state, Recorder])
@pytest.mark.parametrize(
    "data, cause",
    [
        (b"\xff\xfe\n", "line 1"),
        (line(baseline()), "does not begin with a run's start"),
        (b'{"event":"run_started","format":99}\n', "upgrade repairer"),
        (line(started()) + b"{broken\n", "line 2"),
        (line(started()) + b'{"x":' + b"[" * 100_000 + b"\n", "line 2"),
        (line(started()) + line(proposed(2, parent=1)), "lines are missing"),
    ],
    ids=range(6),
)
def test_a_damaged_record_is_named_and_left_alone(path, data, cause, opened_by):
    path.write_bytes(data)
    with pytest.raises(Stop, match=cause):
        opened_by(path)
    assert path.read_bytes() == data
