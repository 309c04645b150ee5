"""All that the chapters use beside `hyperstrip` itself. None of it is public."""

# ruff: noqa: F401

from hyperstrip.activations import BENCHMARKED, LABELS, TABLE_1
from hyperstrip.experiments.results import epochs_frame, results_frame, summarise
from hyperstrip.experiments.spec import RunSpec, grid
from hyperstrip.experiments.statistics import compare
from hyperstrip.geometry.reference import NeuronSkeleton, neuron_skeletons
from hyperstrip.plotting.maps import pale_colour, plot_tiles
from hyperstrip.plotting.style import BLUE, GREEN, GREY, INK, VERMILION
from hyperstrip.support.files import BOOK_DATA, data_folder
from hyperstrip_book import declared
from hyperstrip_book.cnn_figures import hatch, plot_planes, plot_zoom
from hyperstrip_book.cnn_maps import CnnResults
from hyperstrip_book.declared import FEATURES
from hyperstrip_book.figures import (
    crossed_tiles,
    draw_strip,
    finish,
    look,
    panels,
    plot_crossed,
    plot_decision,
    plot_extraction,
    plot_sampled_decision,
    plot_skeleton,
    plot_surface,
)
from hyperstrip_book.measures import count_edges, measure, regions_by_pattern, same_tiles
from hyperstrip_book.paper import audit_row, paper_summary, printed_rows
from hyperstrip_book.parameters import PARAMETERS
from hyperstrip_book.plans import (
    STAND_INS,
    book_plan,
    gain_series,
    learning_rate_search,
    runs_of,
    scale_series,
    stand_ins,
    without_dropout,
)
from hyperstrip_book.prose import open_with, quote, say, sentences, start, start_own_network
from hyperstrip_book.run_figures import (
    plot_curves,
    plot_differences,
    plot_gains,
    plot_rows,
    plot_seeds,
)
from hyperstrip_book.stored import (
    drawn,
    load_head,
    load_networks,
    load_records,
    load_timings,
    trial_seeds,
)
from hyperstrip_book.tables import (
    SPEED,
    comparisons,
    interval,
    mean_interval,
    ours_beside_theirs,
    share_interval,
    span,
    table,
    tally,
)
from hyperstrip_book.toy import (
    STRIP_SHAPES,
    balance_scale,
    blobs,
    random_network,
    spiral,
    two_strips,
    xor,
)
from hyperstrip_book.trained import (
    ACTIVATIONS,
    CLASS_NAMES,
    IMAGENETTE_NAMES,
    LAYERS,
    SKELEX_RECIPE,
    STRIP_RECIPE,
)
from hyperstrip_book.verdicts import (
    CONES,
    against_relu,
    against_wider_relu,
    cone_outcomes,
    epochs_needed,
    exact_verdict,
    judge,
    verdict,
)
