"""The constants of model selection, and the switches that omit a stage or a candidate.

The docstring of each constant starts with its origin:

- Derived: it follows from a formula.
- Cost limit: it bounds time or memory.
- Tuned: it was tuned on the cases of benchmarks/accuracy.py, or of the benchmark that is named.
- Heuristic: it was set with the benchmark cases in view, but no derivation or tuning is on record.

Numerical tolerances stay in the module that uses them. The constants that a stored model needs to be refitted, such as
those of the cells and the tails, are in `estimation.approximation`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

type StageName = Literal[
    "grid_warping",
    "ridge_search",
    "linear_coordinates",
    "sideband_alignment",
    "variance_model",
    "influence_limit",
    "multi_start",
    "network_only",
    "residual_kernel",
    "grid_coarsening",
]
type CandidateName = Literal[
    "network_correction",
    "sparse_product",
    "sparse_sum",
    "gaussian_process",
    "warped_gaussian_process",
    "gaussian",
]
type ByDimension[T] = tuple[T, ...]
"""Values for 1, 2, ... dimensions. The last one also holds for all higher dimensions."""


def get_for_dimensions[T](values: Sequence[T], dimensions: int) -> T:
    """Return the entry of the `ByDimension` tuple `values` that holds for `dimensions`."""
    return values[min(dimensions, len(values)) - 1]


@dataclass(frozen=True, kw_only=True)
class SelectionConfig:
    """The settings of model selection. Widths are fractions of a range, and evidences are natural logarithms."""

    disabled: frozenset[StageName | CandidateName] = frozenset()
    """The stages and candidates to omit."""

    # Grid and cells

    max_dimensions: int = 8
    """Cost limit."""
    max_fine_grid_dimensions: int = 5
    """Cost limit. Above it, the grid has too few nodes to search for ridges or for a residual kernel."""
    coarse_grid_max_events: int = 4000
    """Cost limit. Samples with fewer events start from a grid of `coarse_grid_node_count` nodes per axis at most."""
    coarse_grid_node_count: int = 2049
    """Cost limit."""
    base_cell_count_1d: int = 64
    """Cost limit. In one dimension, n events get this many cells plus `cells_per_sqrt_events` * sqrt(n) at most."""
    cells_per_sqrt_events: float = 3.5
    """Cost limit."""
    ratio_cells_per_axis: int = 9
    """Cost limit. For efficiencies and ratios, which have no narrow peaks, in `max_fine_grid_dimensions`."""

    # Grid warping

    warp_max_events: int = 2**18
    """Cost limit. Larger samples are subsampled."""
    warp_min_events: int = 8
    """Heuristic. The number of events that a window needs to be tested against a straight line."""
    warp_min_chi_squared: float = 14.0
    """Heuristic. The threshold of that test, which has 2 degrees of freedom, before the trials factor."""
    warp_grading: float = 0.3
    """Heuristic. The fraction by which a cell may be larger than its neighbor."""
    warp_bulk_cell_fraction: float = 0.25
    """Heuristic. The minimum fraction of the default cells that resolve the central 80% of the events."""
    warp_max_growth: ByDimension[float] = (2.0, 2.0, 1.5, 1.1)
    """Cost limit. The factor by which warping may raise the total number of nodes."""

    # Ridge search

    ridge_min_events: int = 100
    """Heuristic. In effective events."""
    ridge_max_events: int = 2**16
    """Cost limit. Larger samples are subsampled."""
    ridge_min_significance: float = 6.0
    """Heuristic. Of a window's excess over the jittered events, in standard deviations."""
    ridge_min_excess_fraction: float = 0.35
    """Heuristic. Of that excess, relative to the window's sum of weights."""
    ridge_margin_in_cells: float = 3.0
    """Heuristic. By how much a ridge's range extends beyond the windows with an excess."""
    ridge_cell_count: int = 96
    """Heuristic."""
    max_ridge_count: int = 4
    """Cost limit."""

    # Sideband alignment

    alignment_bin_count: int = 256
    """Heuristic."""
    alignment_filter_widths: tuple[float, float] = (1.5, 30.0)
    """Heuristic. The standard deviations of the band-pass filter, in bins."""
    alignment_max_shift: int = 80
    """Heuristic. In bins."""
    alignment_min_correlation: float = 0.15
    """Heuristic."""
    alignment_max_shift_count: int = 2
    """Heuristic. For each coordinate."""

    # The prior of a term, in summands of its negative logarithm

    term_penalty: float = 2.0
    """Heuristic. For each term but the constant."""
    linear_coordinate_penalty: float = 1.0
    """Heuristic. For a term that uses a linear coordinate."""
    polynomial_penalty: float = 0.5
    """Tuned."""
    harmonic_penalty: float = 1.7
    """Tuned."""
    degree_penalty: float = 0.7
    """Derived. It is log 2: each further degree is half as probable."""
    localized_penalty: float = 2.5
    """Tuned. For a peak or a step."""
    edge_penalty: float = 3.2
    """Tuned."""
    octave_penalty: float = 0.3
    """Heuristic. For each factor of 2 between a function's width and `reference_width`."""

    # The dictionary of basis functions

    reference_width: float = 0.25
    """Heuristic. The largest width in a dictionary. The search may widen a function up to twice as much."""
    max_polynomial_degree: int = 8
    """Heuristic. The search may raise a degree beyond that of the dictionary."""
    max_harmonic_degree: int = 6
    """Heuristic."""
    min_width_in_cell_std: float = 1.2
    """Heuristic. The minimum width of a function, in standard deviations of the coordinate within a cell."""
    min_events_in_peak: float = 4.0
    """Heuristic. In effective events."""
    dictionary_spacing: ByDimension[float] = (0.75, 0.8, 0.8, 1.2)
    """Heuristic. The distance between neighboring functions, in widths."""
    small_problem_cell_count: int = 300
    """Heuristic. Fewer cells use `small_problem_dictionary_spacing` and `small_problem_shortlist_size`."""
    small_problem_dictionary_spacing: float = 1.0
    """Heuristic."""

    # Screening

    max_product_count: float = 1e6
    """Cost limit. Of the products of dictionary functions that are scanned in one frame."""
    max_functions_in_products: int = 260
    """Cost limit. For each coordinate."""
    terms_per_scan: int = 400
    """Cost limit. For each coordinate that a scan covers."""
    shortlist_size: int = 48
    """Cost limit."""
    small_problem_shortlist_size: int = 16
    """Cost limit."""
    shortlist_max_correlation: float = 0.8
    """Heuristic. Between any two terms of a shortlist."""
    simplest_term_count: int = 24
    """Heuristic. The number of terms of highest prior probability that every round proposes."""

    # Term search

    max_counts_per_event: float = 3.0
    """Heuristic. During the search, an event of any weight adds at most this many Poisson counts."""
    search_rounds: ByDimension[int] = (20, 20, 20, 20, 20, 6)
    """Cost limit."""
    sparse_sum_max_dimensions: int = 5
    """Heuristic. Above it, only the log link is searched."""
    variance_model_rounds: int = 5
    """Cost limit."""
    network_correction_round_divisor: int = 3
    """Cost limit. A correction to the networks gets this many times fewer `search_rounds`."""
    multi_start_max_dimensions: int = 3
    """Cost limit."""
    multi_start_rounds: int = 4
    """Cost limit. The number of rounds after which the better start is selected."""
    min_round_gain: float = 0.3
    """Heuristic. The gain in evidence that counts as progress. A single move must gain a third of it."""
    max_rounds_without_gain: int = 2
    """Heuristic."""
    initial_move_count: int = 4
    """Heuristic. The number of moves in the first round. It grows with each success, up to `max_move_count`."""
    max_move_count: int = 32
    """Cost limit."""
    max_term_count: int = 120
    """Cost limit."""
    max_design_size: float = 4e7
    """Cost limit. Proposed terms times cells, but at least `min_proposal_count` terms are proposed."""
    min_proposal_count: int = 120
    """Heuristic."""
    neighbor_steps: tuple[float, ...] = (0.4, 0.15)
    """Heuristic. By how many widths successive rounds vary the active functions."""

    # Gaussian processes

    gp_modes_per_axis: tuple[int, ...] = (100, 30, 10)
    """Cost limit. For 1, 2 and 3 dimensions. Higher dimensions have no Gaussian process."""
    gp_max_mode_count: int = 600
    """Cost limit."""
    gp_min_signal_to_noise: float = 0.01
    """Heuristic. Modes whose prior variance times the effective number of events is lower are dropped."""
    gp_smoothness: int = 4
    """Heuristic. The parameter nu of the Matern covariance."""
    warped_gp_smoothness: int = 6
    """Heuristic."""
    gp_initial_length_scale: float = 0.12
    """Heuristic."""
    gp_max_rounds: int = 4
    """Cost limit. Each round fits the coefficients, and then the hyperparameters."""
    gp_min_round_gain: float = 0.5
    """Heuristic."""
    gp_window_tail_fraction: float = 0.00123
    """Heuristic. The fraction of events beyond each end of a window. With a round number, round-off would decide."""

    # Model averaging. The evidence of a search is noisy and biased upward, the more so the more terms it selects.

    temperature_per_penalty: float = 0.4
    """Tuned. The softmax temperature is 1 plus this times the negative log prior of the best sparse model."""
    optimism_per_penalty: float = 0.3
    """Tuned. The upward bias of a sparse model's evidence, per unit of its negative log prior."""
    max_evidence_bias: float = 12.0
    """Tuned."""
    gp_penalty: float = 5.0
    """Tuned."""
    warped_gp_penalty: float = 2.0
    """Tuned."""
    simple_model_penalty: float = 7.0
    """Heuristic. Models of lower penalty, such as an exponential, are often exact, and gain the difference."""
    small_sample_events: int = 100
    """Heuristic. Below this many effective events, the Gaussian candidate competes and simple models gain nothing."""
    gaussian_prior_variance: float = 9.0
    """Heuristic. Of each coefficient of the Gaussian candidate."""
    min_candidate_weight: float = 0.05
    """Heuristic. Candidates of lower weight are dropped."""
    min_cells_for_threads: int = 1000
    """Cost limit. With fewer cells, candidates are searched sequentially."""

    # Efficiencies and ratios whose denominator is a sample

    pair_search_rounds: ByDimension[int] = (10, 12, 8, 6)
    """Cost limit. In place of `search_rounds`."""
    pair_all_links_max_dimensions: int = 3
    """Cost limit. Above it, terms are searched under one link only."""
    pair_temperature: float = 3.0
    """Tuned on random efficiencies and ratios. Of the softmax of the candidates' evidences, if a constant fits."""
    pair_temperature_per_penalty: float = 0.6
    """Tuned in benchmarks/ratios.py. Per unit of the lowest negative log prior of a sparse model."""
    pair_process_penalty: float = 2.0
    """Tuned on random efficiencies and ratios. For a Gaussian or a polynomial process."""
    pair_variance_factor: float = 2.0
    """Derived. On the variance of a kernel's cross-validated gain, which holds each pair of folds twice."""
    signed_pair_variance_factor: float = 4.0
    """Heuristic. The same for a signed denominator, where noise in regions without signal costs a kernel nothing."""
    oblique_knot_count: int = 14
    """Heuristic. Of the piecewise linear function that tests a direction between two axes."""
    oblique_min_chi_squared: float = 38.0
    """Derived. With 13 degrees of freedom, noise exceeds it with a probability of 3e-4 in each direction."""
    max_oblique_coordinate_count: int = 2
    """Cost limit."""
    polynomial_term_count: ByDimension[int] = (24, 66, 110, 150, 140)
    """Cost limit."""
    polynomial_max_order: int = 10
    """Heuristic. Along one axis."""
    polynomial_max_interaction_order: int = 3
    """Cost limit. The number of axes in one term."""
    polynomial_tail_fraction: float = 5e-4
    """Heuristic. The fraction of events beyond each end of an axis where the polynomials are constant."""
    polynomial_log_decay: float = -0.7
    """Heuristic. The prior mean of the change in a coefficient's log standard deviation with each degree or axis."""
    polynomial_hyperprior_std: float = 1.5
    """Heuristic."""
    polynomial_round_count: int = 3
    """Cost limit. Each round fits the hyperparameters, and then the coefficients."""

    # Networks

    network_min_events: int = 500
    """Heuristic. In effective events."""
    network_correction_max_dimensions: int = 4
    """Heuristic. Up to it, the networks are a candidate of the average on the grid."""
    network_only_min_dimensions: int = 4
    """Heuristic. From it on, the networks may replace that average."""
    network_comparison_max_events: int = 2**14
    """Cost limit. Larger samples are subsampled."""
    network_only_node_count: int = 7000
    """Cost limit. The total size of the grid under networks that are evaluated exactly."""

    # Bandwidth

    max_half_width: float = 4.0
    """Heuristic. A kernel of this half-width leaves an approximation almost uncorrected."""
    bandwidth_level_ratio: float = 2**0.25
    """Heuristic. Between successive trial bandwidths."""
    bandwidth_strides: ByDimension[tuple[int, ...]] = ((4, 2, 1), (4, 2, 1), (4, 2, 1), (4, 2))
    """Cost limit. The step sizes of the coordinate descent, in levels."""
    bandwidth_initial_node_count: ByDimension[int] = (257, 49, 13, 7)
    """Cost limit. The maximum number of nodes per axis that the search starts on."""
    bandwidth_nodes_per_half_width: ByDimension[int] = (8, 6, 4, 3)
    """Heuristic. The search refines its grid until the best kernel spans this many nodes."""

    # Reselection for error bands

    residual_half_width_in_scales: float = 2.0
    """Tuned for coverage in benchmarks/bands.py. In length scales of the approximation."""
    residual_half_width_limits: tuple[float, float] = (0.1, 0.4)
    """Tuned for coverage in benchmarks/bands.py. As fractions of the interval that holds 98% of the events."""
    weight_concentration: float = 1.5
    """Tuned for coverage in benchmarks/bands.py. Of the Dirichlet distribution of the candidates' weights."""

    def __post_init__(self) -> None:
        valid_names = {*get_args(StageName.__value__), *get_args(CandidateName.__value__)}
        if unknown_names := self.disabled - valid_names:
            raise ValueError(
                f"`disabled` holds {sorted(unknown_names)}, but must be a subset of {sorted(valid_names)}."
            )

    def is_enabled(self, name: StageName | CandidateName) -> bool:
        return name not in self.disabled


DEFAULT_CONFIG = SelectionConfig()
