"""A run as the job of a real shell in a real tmux: stopping, pipelines, and what is left behind."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import mocks
import pytest
import tmux as tmux_module
from conftest import require
from harness import processes_with, wait_until
from landlock import needs_landlock
from networking import allowed, mapped
from terminal import Terminal

PYTHON = "/usr/bin/python3 -IS"
# Each adds to a file for as long as it runs.
TICKER = "while :; do echo >> ticks; sleep 0.01; done"
SCREEN_MODES = "alternate_on", "cursor_flag", "mouse_any_flag", "keypad_cursor_flag", "keypad_flag"


@pytest.fixture
def tmux(caller):
    with tmux_module.session(caller) as made:
        yield made


@pytest.fixture
def terminal():
    with Terminal() as made:
        yield made


def script(hutch, text, name="script"):
    hutch.write(hutch.project / name, text)
    return name


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def ticks(hutch):
    path = hutch.project / "ticks"
    return path.stat().st_size if path.exists() else 0


def assert_ticking(hutch):
    before = ticks(hutch)
    wait_until(lambda: ticks(hutch) > before + 1, "the guest runs")


def assert_still(hutch):
    before = ticks(hutch)
    time.sleep(0.3)
    assert ticks(hutch) == before


def suspend(tmux):
    """Presses Ctrl-Z, and returns the pid of the job."""
    wait_until(lambda: tmux.is_raw, "hutch has the keyboard")
    pid = tmux.job
    tmux.press("C-z")
    tmux.expect("Stopped")
    return pid


def test_vim_can_be_resized_suspended_and_continued(caller, tmux):
    require(shutil.which("vim"), "vim")
    tmux.start("hutch run --rw . -- vim --clean -n notes")
    tmux.expect(r"^~\s*$")
    tmux.press("i", "first", "Escape")
    tmux.expect("^first")
    suspend(tmux)
    assert tmux.value("alternate_on") == "0"
    assert not tmux.is_raw
    tmux("resize-window", "-x132", "-y43")
    tmux.start("fg")
    tmux.expect("^first")
    tmux.enter(":put =&columns . 'x' . &lines")
    tmux.expect("^132x43")
    tmux.enter(":wq")
    assert tmux.status() == 0
    assert (caller.project / "notes").read_text() == "first\n132x43\n"


def test_a_resize_sends_sigwinch_with_the_new_size(caller, tmux):
    code = """import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print("up")
while signal.sigtimedwait([signal.SIGWINCH], 30):
    print("size %dx%d" % tuple(os.get_terminal_size()))
"""
    tmux.start(f"hutch run -- {PYTHON} {script(caller, code)}")
    tmux.expect("^up")
    tmux("resize-window", "-x132", "-y43")
    tmux.expect("^size 132x43")


@pytest.mark.parametrize("stop", ["0, signal.SIGTSTP", "os.getpid(), signal.SIGSTOP"])
@pytest.mark.parametrize("wrapper", ["", "sh wrapper "], ids=["alone", "in a script"])
def test_a_raw_program_that_stops_itself_stops_the_job(caller, tmux, stop, wrapper):
    code = f"""import os, signal, tty
tty.setraw(0)
os.write(1, b"up\\r\\n")
assert os.read(0, 1) == b"\\x1a"
os.kill({stop})
os.write(1, b"back\\r\\n")
os._exit(os.read(0, 1)[0])
"""
    script(caller, '"$@"; exit $?', "wrapper")
    tmux.start(f"{wrapper}hutch run -- {PYTHON} {script(caller, code)}")
    tmux.expect("^up")
    suspend(tmux)
    tmux.start("fg")
    tmux.expect("^back")
    tmux.press("A")
    assert tmux.status() == ord("A")


@pytest.mark.parametrize("level", ["process", pytest.param("landlock", marks=needs_landlock)])
def test_nothing_runs_while_suspended_and_all_goes_on_in_the_background(hutch, level):
    guest = f"setsid sh {script(hutch, TICKER)} & sleep 60"
    with tmux_module.session(hutch) as tmux:
        tmux.start(f"hutch run --isolation {level} --rw . -- sh -c '{guest}'")
        assert_ticking(hutch)
        suspend(tmux)
        assert_still(hutch)
        tmux.start("bg")
        assert_ticking(hutch)
        assert not tmux.is_raw
        tmux.start("fg")
        wait_until(lambda: tmux.is_raw, "hutch has the keyboard again")
        tmux.press("C-c")
        assert tmux.status() == 130


def test_a_run_without_a_terminal_of_its_own_can_be_suspended(caller, tmux):
    tmux.start(f"hutch run --rw . -- sh {script(caller, TICKER)} < /dev/null &> /dev/null")
    assert_ticking(caller)
    tmux.press("C-z")
    tmux.expect("Stopped")
    assert_still(caller)
    tmux.start("fg")
    assert_ticking(caller)


def test_what_was_stopped_before_stays_stopped(caller, tmux):
    marker = f"marker-{caller.folder.name}"
    text = f"setsid bash -c 'exec -a {marker} sh -c \"kill -STOP \\$\\$\"' & {TICKER}"
    tmux.start(f"hutch run --rw . -- sh {script(caller, text)}")
    (pid,) = wait_until(
        lambda: [pid for pid in processes_with(marker) if state(pid) == "T"], "it has stopped"
    )
    suspend(tmux)
    tmux.start("fg")
    assert_ticking(caller)
    assert state(pid) == "T"


def test_guests_that_fork_and_wake_each_other_never_run_unwatched(caller, tmux):
    code = """import os, signal, time
if os.fork():
    time.sleep(30)
os.setsid()
os.fork()
group, end = os.getpgrp(), time.time() + 20
with open("ticks", "ab", 0) as ticks:
    while time.time() < end:
        if os.fork():
            os._exit(0)
        os.killpg(group, signal.SIGCONT)
        ticks.write(b".")
        time.sleep(0.002)
"""
    tmux.start(f"hutch run --rw . -- {PYTHON} {script(caller, code)}")
    assert_ticking(caller)
    pid = tmux.job
    tmux.press("C-z")
    # Either is safe.
    if tmux.expect("Stopped|not suspended")[0] == "Stopped":
        assert_still(caller)
    else:
        assert state(pid) != "T"


def test_a_guest_that_the_kernel_wakes_wakes_hutch(caller, tmux):
    """It asks for SIGCONT whenever a file appears in the folder."""
    code = """import fcntl, os, signal, time
folder = os.open(".", os.O_RDONLY)
fcntl.fcntl(folder, fcntl.F_SETSIG, signal.SIGCONT)
fcntl.fcntl(folder, fcntl.F_NOTIFY, fcntl.DN_CREATE)
print("up")
time.sleep(60)
"""
    tmux.start(f"hutch run -- {PYTHON} {script(caller, code)}")
    tmux.expect("^up")
    pid = suspend(tmux)
    time.sleep(0.3)
    assert state(pid) == "T"
    (caller.project / "new").touch()
    wait_until(lambda: state(pid) != "T", "hutch is awake")


@pytest.mark.slow
def test_the_timeout_ends_a_suspended_run(caller, tmux):
    marker = f"marker-{caller.folder.name}"
    text = f"exec -a {marker} sh -c 'kill -TSTP $$; touch woke'"
    tmux.start(f"set -b; hutch run --rw . --timeout 3s -- bash {script(caller, text)}")
    tmux.expect("Stopped")
    tmux.expect("stopped by the timeout")
    tmux.expect("Exit 124")
    assert processes_with(marker) == []
    assert not (caller.project / "woke").exists()


def test_the_shells_kill_ends_a_suspended_run(tmux):
    tmux.start("set -b; hutch run -- cat")
    suspend(tmux)
    tmux.start("kill %1")
    tmux.expect("Exit 143")


@pytest.mark.parametrize(
    "line",
    [
        "exec {}",
        "{}; exit $?",
        "timeout 60 {}; exit $?",
        "set -m; trap '' TSTP; {}; exit $?",
    ],
    ids=["no shell", "no job control", "a group of its own", "told to ignore it"],
)
def test_a_guest_cannot_stop_hutch_where_nobody_would_continue_it(caller, terminal, line):
    guest = "kill -TSTP $$; kill -STOP $$; kill -TSTP 0; echo survived"
    line = line.format(f"{caller.program} run -- sh -c '{guest}'")
    caller.program = "/bin/bash"
    with terminal.start(caller, "-c", line) as process:
        terminal.expect(b"survived")
        assert process.wait(30) == 0


def test_a_background_run_stops_to_read_and_goes_on_in_the_foreground(tmux):
    tmux.start("set -b; hutch run -- sh -c 'read -r line; echo \"got $line\"' &")
    tmux.expect("Stopped")
    tmux.press("Enter")
    tmux.start("jobs -l")
    tmux.expect(r"Stopped \(tty input\)")
    tmux.start("fg")
    wait_until(lambda: tmux.is_raw, "hutch has the keyboard")
    tmux.press("hellp", "BSpace", "o", "Enter")
    tmux.expect("^hello\ngot hello$")


def test_a_full_screen_program_waits_in_the_background_for_the_terminal(caller, tmux):
    require(shutil.which("less"), "less")
    tmux.start(f"set -b; hutch run -- less {script(caller, 'some text')} &")
    tmux.expect("Stopped")
    assert tmux.value("alternate_on") == "0"
    tmux.press("Enter")
    tmux.start("fg")
    tmux.expect("^some text")
    tmux.press("q")
    assert tmux.status() == 0


def test_a_shell_inside_keeps_its_jobs_through_a_suspension(caller, tmux):
    tmux.start("hutch run --rw . --env 'PS1=inner> ' -- bash --norc")
    tmux.expect("^inner>")
    tmux.enter(f"sh {script(caller, TICKER)}")
    assert_ticking(caller)
    tmux.press("C-z")
    tmux.expect(r"Stopped +sh script\ninner>")
    assert tmux.is_raw
    tmux.enter("bg; suspend")
    tmux.expect("Stopped +hutch run")
    assert_still(caller)
    tmux.start("fg")
    assert_ticking(caller)
    tmux.enter("jobs; exit 3")
    tmux.expect("Running +sh script")
    assert tmux.status() == 3


def test_a_second_shell_has_job_control_and_is_suspended_alone(caller, tmux):
    command = ["run", "--name", "work", "--rw", ".", "--", "sh", "-c", TICKER]
    with caller.start(*command):
        assert_ticking(caller)
        tmux.start("SHELL=/no/such/shell hutch exec work")
        tmux.expect("^bash-")
        tmux.enter("echo $0 in $TERM; sh -c 'echo up; exec sleep 60'")
        tmux.expect("^bash in (tmux|screen).*\nup$")
        tmux.press("C-z")
        tmux.expect("Stopped +sh")
        tmux.enter("suspend")
        tmux.expect("Stopped +.*hutch exec")
        assert_ticking(caller)
        tmux("resize-window", "-x132", "-y43")
        tmux.start("fg")
        wait_until(lambda: tmux.is_raw, "hutch has the keyboard")
        tmux.enter("stty size; exec sh -c 'exit 5'")
        tmux.expect("^43 132$")
        assert tmux.status() == 5


def test_a_suspended_run_is_changed_once_it_is_continued(caller, tmux):
    with mocks.http_mock() as mock:
        host = f"api.test:{mock.port}"
        name = script(caller, f"while read x; do curl -s {host}; echo; done")
        tmux.start(f"hutch run --name work {mapped('api.test')[0]} -- sh {name}")
        suspend(tmux)
        assert caller("names").stdout.splitlines()[1].split()[:2] == ["work", "suspended"]
        done = caller("exec", "work", "true")
        assert done.returncode == 125 and "`fg`" in done.stderr
        done = caller("allow", "work", host)
        assert done.returncode == 0 and "when it is continued" in done.stderr
        assert caller("publish", "work", f"{mock.port}:80").returncode == 0
        tmux.start("fg")
        tmux.expect(f"cannot listen on {mock.port}")
        tmux.press("Enter")
        tmux.expect("ok$")


@pytest.mark.slow
@pytest.mark.parametrize("hutch", ["single"], indirect=True)
def test_a_soft_cpu_limit_is_not_taken_for_ctrl_z(hutch):
    code = "import time\nwhile time.process_time() < 0.6: pass\nprint('finished')"
    with tmux_module.session(hutch) as tmux:
        tmux.start(f"hutch run --cpus 0.3 -- {PYTHON} {script(hutch, code)}")
        assert tmux.expect("^finished|Stopped")[0] == "finished"


def test_a_pager_after_the_run_keeps_the_keyboard(tmux):
    require(shutil.which("less"), "less")
    tmux.start("hutch run -- sh -c 'seq 1000; exec sleep 60' | less")
    tmux.expect("^29$")
    for page in range(2, 7):
        tmux.press("Space")
        tmux.expect(f"^{29 * page}$")
    tmux.press("C-z")
    tmux.expect("Stopped")
    tmux.start("fg")
    tmux.expect("^174$")
    tmux.press("Space")
    tmux.expect("^203$")


def test_a_pager_inside_gets_keys_while_its_input_is_a_pipe(tmux):
    require(shutil.which("less"), "less")
    tmux.start("seq 1000 | hutch run -- less")
    tmux.expect("^29$")
    tmux.press("Space")
    tmux.expect("^58$")
    tmux.press("q")
    assert tmux.status() == 0


def test_no_resize_is_signalled_at_the_start(caller, tmux):
    """tmux gives a size in pixels too. less takes a read that is interrupted for the end."""
    require(shutil.which("strace"), "strace")
    trace = caller.folder / "trace"
    # LeakSanitizer cannot work in a process that is traced.
    strace = f"strace -f -E ASAN_OPTIONS=detect_leaks=0 -e trace=none -o {trace}"
    tmux.start(f"{strace} hutch run -- sh -c 'sleep 0.5; kill -URG $$'")
    assert tmux.status() == 0
    assert "SIGURG" in trace.read_text()
    assert "SIGWINCH" not in trace.read_text()


def test_typed_lines_reach_the_head_of_a_pipeline_and_are_echoed_once(tmux):
    tmux.start("hutch run -- sh -c 'echo up >&2; exec cat' | tr a-z A-Z")
    tmux.expect("^up")
    tmux.press("one", "Enter", "two", "Enter", "C-d")
    tmux.expect("^up\none\ntwo\nONE\nTWO\n")
    assert tmux.status() == 0


def test_a_password_can_be_asked_for_in_a_pipeline(caller, tmux):
    code = "import getpass; print('got', getpass.getpass('word: ')[::-1])"
    tmux.start(f"echo | hutch run -- {PYTHON} {script(caller, code)} | cat")
    tmux.expect("^word:")
    wait_until(lambda: tmux.is_raw, "hutch has the keyboard")
    tmux.enter("sesame")
    # The prompt's line break and the answer take different ways, so either may come first.
    tmux.expect("^word: *\n?got emases$")
    assert "sesame" not in tmux.screen


@pytest.mark.parametrize(("guest", "reader"), [("read x < /dev/tty", "got"), ("sleep 1", "left")])
def test_with_stdin_redirected_a_line_goes_to_the_guest_only_if_it_reads(
    caller, tmux, guest, reader
):
    name = script(caller, f"echo up; {guest} && echo got $x")
    tmux.start(f"hutch run -- sh {name} < /dev/null; read x; echo left $x")
    tmux.expect("^up")
    tmux.enter("this")
    tmux.expect(f"^{reader} this$")


@pytest.mark.parametrize("piped", [False, True], ids=["terminal", "pipe"])
def test_ctrl_c_twice_is_two_signals_and_the_network_still_works(caller, terminal, piped):
    code = """import signal, sys, urllib.request
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
def say(*words): print(*words, file=sys.stderr)
say(urllib.request.urlopen(sys.argv[1]).status)
for _ in range(2):
    say("caught", bool(signal.sigtimedwait([signal.SIGINT], 30)))
say("another", bool(signal.sigtimedwait([signal.SIGINT], 0.3)))
say(urllib.request.urlopen(sys.argv[1]).status)
"""
    streams = {"stdout": subprocess.PIPE} if piped else {}
    with mocks.http_mock() as mock:
        host = f"api.test:{mock.port}"
        command = ["run", *allowed(host), "--", *PYTHON.split(), "-c", code, f"http://{host}/"]
        with terminal.start(caller, *command, **streams) as process:
            terminal.expect(b"200\r\n")
            for _ in range(2):
                terminal.type(b"\x03")
                terminal.expect(b"caught True\r\n")
                time.sleep(0.1)
            terminal.expect(b"another False\r\n200\r\n")
            assert process.wait(30) == 0
        assert len(mock.requests) == 2


@pytest.mark.parametrize("shell", ["source", "bash"])
@pytest.mark.parametrize(("guest", "after"), [("", "130"), ("trap exit INT;", "again")])
def test_ctrl_c_leaves_a_loop_unless_the_command_catches_it(caller, tmux, shell, guest, after):
    run = f"hutch run -- sh -c '{guest} echo up; read x'"
    tmux.start(f"{shell} ./{script(caller, f'for i in 1; do {run}; echo again; done')}")
    tmux.expect("^up")
    wait_until(lambda: tmux.is_raw, "hutch has the keyboard")
    tmux.press("C-c")
    tmux.expect_prompt()
    assert ("again" if "again" in tmux.screen else str(tmux.status())) == after


@pytest.mark.parametrize("key", [b"\x1c", b"\x1b[92;5u"], ids=["plain", "kitty"])
def test_three_ctrl_backslashes_end_a_stuck_run(caller, terminal, key):
    guest = "stty raw -echo; echo up; head -c 2 > /dev/null; echo alive; exec sleep 60"
    with terminal.start(caller, "run", "--", "sh", "-c", guest) as process:
        terminal.expect(b"up")
        terminal.type(b"pasted" + key * 3)
        terminal.expect(b"alive")
        assert process.poll() is None
        terminal.type(key * 3)
        assert process.wait(30) == 137


def test_the_guests_terminal_starts_with_the_callers_modes(tmux):
    tmux.start("stty intr ^G -ixon tostop; hutch run -- stty -a")
    for wanted in r"intr = \^G;", "-ixon", " tostop":
        tmux.expect(wanted)


def test_ctrl_d_typed_before_the_start_is_still_an_end_of_file(caller, terminal):
    terminal.type(b"early\r\x04")
    terminal.expect(b"early\r\n")
    with terminal.start(caller, "run", "--", "wc", "-c") as process:
        terminal.expect(b"6\r\n")
        assert process.wait(30) == 0


def test_a_terminal_costs_none_of_the_commands_processes(caller, terminal):
    command = ["run", "--pids", "2", "--", "sh", "-c", "/bin/true && echo forked"]
    with terminal.start(caller, *command) as process:
        terminal.expect(b"forked")
        assert process.wait(30) == 0


@pytest.mark.parametrize("ending", ["SIGKILL", "SIGSEGV", "guest"])
def test_the_screen_is_put_right_after_a_killed_vim(caller, tmux, ending):
    require(shutil.which("vim"), "vim")
    marker = f"marker-{caller.folder.name}"
    # Not bash, which would restore the modes itself.
    line = f"hutch run -- vim --clean -n -c 'set mouse=a' {marker}"
    script(caller, f"ulimit -c 0; stty -g > before; {line}; read x; stty -g > after")
    tmux.expect_prompt()
    clean = tmux.value(*SCREEN_MODES)
    tmux.start("ASAN_OPTIONS=handle_segv=0 sh script")
    wait_until(lambda: tmux.value(*SCREEN_MODES) == "1 1 1 1 1", "vim has the screen")
    named = {Path(f"/proc/{pid}/comm").read_text().strip(): pid for pid in processes_with(marker)}
    if ending == "guest":
        os.kill(named["vim"], signal.SIGKILL)
    else:
        os.kill(named["hutch"], signal.Signals[ending])
    wait_until(lambda: not processes_with(marker), "all of the run is gone")
    wait_until(lambda: tmux.value(*SCREEN_MODES) == clean, "the screen is as it was")
    tmux.press("Enter")
    assert tmux.status() == 0
    assert (caller.project / "after").read_text() == (caller.project / "before").read_text()


TIDY = "\033[m\0337\033[r\0338"


@pytest.mark.parametrize(
    ("written", "added"),
    [
        ("plain \033[31mred\033[39m \033[1;24r\033(B", ""),
        ("\033[?1049h\033[?25l\033[>1u\033=text\033[<u\033>\033[?25h\033[?1049l", ""),
        ("\033[?2004h\033c", ""),
        ("\033[?2004$p\033[?u\033[?4m\033[>4;2m\033[>4;m", ""),
        ("\033[?1002;1006h\033[?25l", "\033[?25h\033[?1002l\033[?1006l" + TIDY),
        ("\033[?2004h\033[>4;2m", "\033[?2004l\033[>4m" + TIDY),
        ("\033[>1u\033[?1049h\033[>1u\033[>5u", "\033[<2u\033[?1049l\033[<1u" + TIDY),
        ("\033[" + "1;" * 40 + "9" * 40 + "h\033[=1u", "\033[=0u" + TIDY),
    ],
)
def test_only_modes_that_were_left_on_are_turned_off(caller, terminal, written, added):
    with terminal.start(caller, "run", "--", "printf", "%s", written) as process:
        assert process.wait(30) == 0
    os.write(terminal.device, b"<end>")
    assert terminal.expect(b"<end>").decode() == written + added


def test_the_screen_is_put_right_before_hutch_names_the_limit(caller, terminal):
    before = terminal.modes
    guest = r"stty raw; printf '\033[?1049h'; exec tail /dev/zero"
    with terminal.start(caller, "run", "--memory", "64M", "--", "sh", "-c", guest) as process:
        assert b"\033[?1049l" in terminal.expect(b"stopped by the memory limit")
        assert process.wait(30) == 137
    assert terminal.modes == before
