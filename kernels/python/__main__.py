"""The Python kernel: `python3 FOLDER` starts one cold, and `python3 FOLDER warm` forks many."""

import sys

import hutch_cells
import hutch_link
import hutch_warm


def main() -> None:
    # From here on the folder is the user's, as in `python3 -i`.
    del sys.path[0]
    if sys.argv[1:] == ["warm"]:
        link, settings = hutch_warm.serve_forks()
    else:
        link = hutch_link.Link()
        settings = link.receive_settings()
    hutch_cells.serve(link, settings)


main()
