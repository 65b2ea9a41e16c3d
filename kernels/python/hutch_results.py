"""Turns values, and Jupyter's bundles of MIME types, into E2B's events."""

from __future__ import annotations

import binascii
import datetime
import enum
import io
import json
import math
import sys
from collections.abc import Callable
from typing import Any, Dict

Event = Dict[str, object]
Bundle = Dict[str, Any]

# The server's own limits are a little higher.
DEPTH_MAX = 90
INTEGER_BITS_MAX = 14000
LINE_MAX = 32 << 20
TABLE_CELLS_MAX = 1_000_000

TEXT_FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/javascript": "javascript",
}
TREE_FORMATS = {"application/json": "json", "e2b/data": "data", "e2b/chart": "chart"}

encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
send: Callable[[str], None] = print  # until the kernel has put its own here


def emit(event: Event) -> None:
    send(encode(event))


def error_event(error: BaseException, traceback: str) -> Event:
    try:
        value = str(error)
    except Exception:
        value = "(it cannot be printed)"
    return {"type": "error", "name": type(error).__name__, "value": value, "traceback": traceback}


def refuse(value: object) -> str:
    raise ValueError("it has no form in JSON")


def to_json(value: Any, otherwise: Callable[[object], str], depth: int = 0) -> Any:
    """Raises ValueError if there is no such form."""
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, int):
        return value if value.bit_length() < INTEGER_BITS_MAX else refuse(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if depth > DEPTH_MAX:
        refuse(value)
    if isinstance(value, (list, tuple)):
        return [to_json(item, otherwise, depth + 1) for item in value]
    if isinstance(value, dict):
        return {to_key(key): to_json(item, otherwise, depth + 1) for key, item in value.items()}
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return to_json(value.value, otherwise, depth + 1)
    if is_instance(value, "numpy", "datetime64"):
        return str(value)
    if is_instance(value, "numpy", "generic") or is_instance(value, "numpy", "ndarray"):
        return to_json(value.tolist(), otherwise, depth + 1)
    return otherwise(value)


def to_key(key: object) -> str:
    return key if isinstance(key, str) else str(key)


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the module: if nobody has, the value is none of its."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def say_left_out(what: str, why: str) -> None:
    print(f"The result has no {what}: {why}.", file=sys.stderr)


def add_table(bundle: Bundle, frame: Any) -> None:
    if frame.size > TABLE_CELLS_MAX:
        say_left_out("`data`", f"the table has over {TABLE_CELLS_MAX:,} cells")
    else:
        bundle["e2b/data"] = {name: column.tolist() for name, column in frame.items()}


def add_chart(bundle: Bundle, figure: Any) -> None:
    try:
        import e2b_charts
    except ImportError:
        return
    try:
        bundle["e2b/chart"] = e2b_charts.chart_figure_to_dict(figure) or None
    except Exception as error:
        say_left_out("`chart`", f"e2b-charts raised {type(error).__name__}")


def add_picture(bundle: Bundle, figure: Any) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", bbox_inches="tight")
    bundle["image/png"] = picture.getvalue()


def enrich(bundle: Bundle, value: object) -> None:
    """Adds what E2B's clients expect beyond what Jupyter gives."""
    if type(value) is str and "text/plain" in bundle:
        bundle["text/plain"] = bundle["text/plain"][1:-1]  # its quotes
    elif isinstance(value, (list, dict)) and "application/json" not in bundle:
        try:
            bundle["application/json"] = to_json(value, refuse)
        except ValueError:
            return
    elif is_instance(value, "pandas", "DataFrame"):
        add_table(bundle, value)
    elif is_instance(value, "matplotlib.figure", "Figure"):
        add_picture(bundle, value)
        add_chart(bundle, value)


def to_text(content: object) -> str:
    if isinstance(content, bytes):
        return binascii.b2a_base64(content, newline=False).decode()
    return "".join(content) if isinstance(content, list) else str(content)


def publish(bundle: Bundle, *, is_main: bool = False) -> None:
    event: Event = {"type": "result", "is_main_result": is_main}
    extra = {}
    for kind, content in bundle.items():
        try:
            if content is None:
                continue
            if kind in TEXT_FORMATS:
                event[TEXT_FORMATS[kind]] = to_text(content)
            elif kind in TREE_FORMATS:
                event[TREE_FORMATS[kind]] = to_json(content, str)
            else:
                extra[kind] = to_json(content, to_text)
        except ValueError as error:
            say_left_out(kind, str(error))
    if extra:
        event["extra"] = extra
    line = encode(event)
    if len(line) > LINE_MAX and (dropped := event.keys() & TREE_FORMATS.values()):
        say_left_out(" or ".join(f"`{name}`" for name in dropped), "it would be larger than 32M")
        line = encode({name: content for name, content in event.items() if name not in dropped})
    send(line)
