"""The Python kernel: `python3 FOLDER` starts one cold, and with `warm MODULE...` it forks many."""

import sys

import hutch_cells
import hutch_link


def main() -> None:
    is_warm = sys.argv[1:2] in (["warm"], ["warm-inside"])
    if is_warm:
        import hutch_warm
    # From here on the folder is the user's, as in `python3 -i`.
    del sys.path[0]
    if is_warm:
        kernel, link = hutch_warm.serve_forks(sys.argv[2:], is_inside=sys.argv[1] != "warm")
    else:
        kernel, link = hutch_cells.Kernel(), hutch_link.Link()
    kernel.serve(link)


main()
