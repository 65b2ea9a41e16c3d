"""The Python kernel: `python3 FOLDER` starts one cold, and with `warm MODULE...` it forks many."""

import sys

import hutch_cells
import hutch_link
import hutch_warm


def main() -> None:
    # From here on the folder is the user's, as in `python3 -i`.
    del sys.path[0]
    kernel = hutch_cells.Kernel()
    is_warm = sys.argv[1:2] == ["warm"]
    kernel.serve(hutch_warm.serve_forks(kernel, sys.argv[2:]) if is_warm else hutch_link.Link())


main()
