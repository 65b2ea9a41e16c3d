"""The Python kernel: `python3 FOLDER` starts one cold, and with `warm MODULE...` it forks many."""

import sys

import hutch_cells
import hutch_link
import hutch_warm


def main() -> None:
    # From here on the folder is the user's, as in `python3 -i`.
    del sys.path[0]
    if sys.argv[1:2] == ["warm"]:
        link, settings = hutch_warm.serve_forks(sys.argv[2:])
    else:
        link = hutch_link.Link()
        settings = link.receive_settings()
    hutch_cells.serve(link, settings)


main()
