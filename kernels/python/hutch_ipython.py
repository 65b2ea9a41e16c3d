"""IPython's own shell, with its results sent to the client. It has no file or thread."""

from __future__ import annotations

import builtins
import contextlib
import os
import re
import types
from typing import Any

import IPython.display
from IPython.core import interactiveshell
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from traitlets.config import Config

import hutch_libraries
import hutch_plain
import hutch_results
from hutch_results import Bundle, Event

COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Formatter(DisplayFormatter):
    def format(self, obj: object, include: Any = None, exclude: Any = None) -> Any:
        bundle, metadata = super().format(obj, include, exclude)
        if bundle:
            hutch_results.enrich(bundle, obj)
        return bundle, metadata


class MainResult(DisplayHook):
    def write_format_data(self, format_dict: Bundle, md_dict: object = None) -> None:
        hutch_results.publish(format_dict, is_main=True)

    def write_output_prompt(self) -> None:
        pass

    def log_output(self, format_dict: Bundle) -> None:
        pass

    def finish_displayhook(self) -> None:
        self._is_active = False


class Publisher(DisplayPublisher):
    def publish(self, data: Bundle, *args: object, **options: object) -> None:
        hutch_results.publish(data)

    def clear_output(self, wait: bool = False) -> None:
        pass


class Shell(interactiveshell.InteractiveShell):
    error: Event | None = None

    def init_ipython_dir(self, ipython_dir: object) -> None:
        pass

    def init_profile_dir(self, profile_dir: object) -> None:
        # Set behind the trait's back, since a real one makes its folders.
        folder = os.path.expanduser("~/.ipython/profile_default")
        self._trait_values["profile_dir"] = types.SimpleNamespace(location=folder)

    def init_virtualenv(self) -> None:
        pass

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def _tee(self, channel: str) -> Any:
        """IPython 9 would keep all output in memory."""
        return contextlib.nullcontext()

    def _showtraceback(self, etype: object, evalue: BaseException, stb: list[str]) -> None:
        self.error = hutch_results.error_event(evalue, COLOUR.sub("", "\n".join(stb)))

    def ask_exit(self) -> None:
        raise SystemExit

    def enable_gui(self, gui: object = None) -> None:
        pass

    def enable_matplotlib(self, gui: object = None) -> tuple[None, str]:
        import matplotlib.pyplot

        matplotlib.pyplot.switch_backend(hutch_libraries.BACKEND)
        return None, "inline"

    def system(self, command: str) -> None:
        self.user_ns["_exit_code"] = hutch_plain.run_command(self.var_expand(command, depth=1))

    def execute(self, code: str) -> Event | None:
        self.error = None
        result = self.run_cell(code, store_history=True)
        raised = result.error_before_exec or result.error_in_exec
        # A magic that is misused has no traceback.
        return self.error or (raised and hutch_results.error_event(raised, ""))

    def start_afresh(self) -> None:
        self.reset(new_session=True)

    def enter_folder(self) -> None:
        self.starting_dir = os.getcwd()
        self.history_manager.dir_hist[:] = [self.starting_dir]


def make_shell() -> Shell:
    config = Config()
    config.HistoryManager.enabled = False
    config.PlainTextFormatter.max_seq_length = 0
    # Older versions make this store's folder at once.
    if hasattr(interactiveshell, "PickleShareDB"):
        interactiveshell.PickleShareDB = lambda folder: {}
    shell: Shell = Shell.instance(
        config=config,
        displayhook_class=MainResult,
        display_pub_class=Publisher,
        loop_runner=hutch_plain.run_async,
        colors="nocolor" if IPython.version_info[0] >= 9 else "NoColor",
        display_page=True,
    )
    shell.db = {}
    # Between cells too, when figures are shown.
    vars(builtins)["display"] = IPython.display.display
    return shell
