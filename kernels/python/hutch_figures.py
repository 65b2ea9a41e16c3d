"""A backend for matplotlib, which shows figures as results."""

from matplotlib._pylab_helpers import Gcf
from matplotlib.backends.backend_agg import FigureCanvasAgg

import hutch_libraries

FigureCanvas = FigureCanvasAgg


def show(*args: object, **options: object) -> None:
    try:
        for manager in Gcf.get_all_fig_managers():
            hutch_libraries.display(manager.canvas.figure)
    finally:
        Gcf.destroy_all()
