"""The questions at the end of a run under --review."""

import contextlib
import signal

import pytest
from reviewing import listed, on_host, reviewed, stored, texts
from terminal import Terminal

WORK = "echo guest | tee a b c > /dev/null"
FIRST, EACH = b"[k]eep for later? ", b"[q]uit asking: "


@contextlib.contextmanager
def at_terminal(hutch, *args, code=0, env=None):
    with Terminal() as terminal, terminal.start(hutch, *args, env=env) as process:
        yield terminal
        assert process.wait(60) == code


def asked(hutch, script=WORK, **options):
    return at_terminal(hutch, "run", "--review", "--", "bash", "-c", script, **options)


def answer(terminal, question, keys):
    shown = terminal.expect(question)
    terminal.type(keys)
    return shown


def test_the_user_sees_the_diff_and_a_summary_and_applies_all(hutch):
    on_host(hutch, "echo old > a")
    with asked(hutch, WORK + "; exit 3", code=3) as terminal:
        shown = terminal.expect(FIRST)
        assert b"-old\r\n+guest\r\n" in shown
        assert b"  M a  +1 -1\r\n  A b  +1 -0\r\n" in shown
        assert texts(hutch.project) == {"a": "old\n"}
        terminal.type(b"a\n")
        terminal.expect(b"applied 3 changes")
    assert (texts(hutch.project), stored(hutch)) == (dict.fromkeys("abc", "guest\n"), [])


def test_some_are_applied_and_the_rest_kept(caller):
    with asked(caller, WORK + "; mkdir d; echo x > d/e") as terminal:
        answer(terminal, FIRST, b"some\n")
        for keys in b"n\n", b"y\n", b"q\n":
            answer(terminal, EACH, keys)
    assert [path.name for path in caller.project.iterdir()] == ["b"]
    assert listed(caller) == ["A a", "A c", "A d/e"]

    with at_terminal(caller, "apply", "--interactive", "d") as terminal:
        answer(terminal, FIRST, b"a\n")
    assert (sorted(texts(caller.project)), listed(caller)) == (["b", "d/e"], ["A a", "A c"])


@pytest.mark.parametrize(("keys", "kept"), [(b"y\n", 0), (b"n\n", 1)])
def test_none_are_applied(caller, keys, kept):
    with asked(caller) as terminal:
        answer(terminal, FIRST, b"n\n")
        answer(terminal, b"for good? [y]es, [n]o: ", keys)
    assert (texts(caller.project), len(stored(caller))) == ({}, kept)


@pytest.mark.parametrize(("keys", "code"), [(b"k\n", 0), (b"\x04", 0), (b"\x03", 130)])
def test_leaving_the_question_keeps_the_changes(caller, keys, code):
    with asked(caller, code=code) as terminal:
        answer(terminal, FIRST, keys)
    assert (texts(caller.project), listed(caller)) == ({}, ["A a", "A b", "A c"])


def test_a_kill_at_the_question_keeps_the_changes(caller):
    arguments = ["run", "--review", "--", "bash", "-c", WORK]
    with Terminal() as terminal, terminal.start(caller, *arguments) as process:
        terminal.expect(FIRST)
        assert len(listed(caller)) == 3
        assert "in use" in caller("discard").stderr
        process.kill()
        assert process.wait(60) == -signal.SIGKILL
    assert caller("apply").returncode == 0
    assert len(texts(caller.project)) == 3


def test_what_was_typed_before_the_question_is_no_answer(caller):
    reviewed(caller, WORK)
    with Terminal() as terminal:
        terminal.type(b"a\n")
        with terminal.start(caller, "apply", "--interactive") as process:
            answer(terminal, FIRST, b"\x1b[?1;2ca\n")
            answer(terminal, FIRST, b"k\n")
            assert process.wait(60) == 0
    assert texts(caller.project) == {}


def test_all_does_not_cover_what_the_host_would_run(caller):
    with asked(caller, WORK + "; echo one > .envrc; echo two > .mcp.json") as terminal:
        answer(terminal, FIRST, b"a\n")
        assert b"+one" in answer(terminal, EACH, b"n\n")
        assert b"This needs care" in answer(terminal, EACH, b"y\n")
    assert sorted(texts(caller.project)) == [".mcp.json", "a", "b", "c"]
    assert listed(caller) == ["A .envrc"]


def test_an_edit_made_while_the_question_waits_is_kept(caller):
    on_host(caller, "echo old > a")
    with asked(caller, code=125) as terminal:
        terminal.expect(FIRST)
        on_host(caller, "echo host > a")
        terminal.type(b"a\n")
        terminal.expect(b"not applied: a: changed on the host")
    assert texts(caller.project) == {"a": "host\n", "b": "guest\n", "c": "guest\n"}


def test_a_long_diff_is_shown_on_request(caller):
    with asked(caller, "seq 5000 > long") as terminal:
        assert b"+1\r\n" not in answer(terminal, FIRST, b"d\n")
        assert b"+5000\r\n" in answer(terminal, FIRST, b"k\n")


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_is_shown_the_guests_bytes_and_does_not_get_them(caller, no_colour):
    reviewed(caller, r"printf 'a\tb\033]0;x\a\r\xe2\x80\xae\nend\n' > $'n\033[2J'")
    with at_terminal(caller, "diff", env={"TERM": "xterm", "NO_COLOR": no_colour}) as terminal:
        shown = terminal.expect(b"+end")
    assert b"+a\tb\\x1b]0;x\\x07\\x0d\\xe2\\x80\\xae" in shown
    assert rb'"b/n\033[2J"' in shown
    assert (b"\x1b[32m+a" in shown, b"\x1b" in shown) == (not no_colour, not no_colour)
