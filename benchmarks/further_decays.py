"""Simulated cases that played no part in the design of the default. Most have strongly correlated variables."""

from __future__ import annotations

import numpy as np
from kinematics import (
    KAON,
    MUON,
    PION,
    PROTON,
    compute_mass,
    compute_momentum,
    compute_pt,
    decay_three_body,
    decay_two_body,
    draw_breit_wigner,
    draw_forward,
    draw_isotropic,
    set_mass,
    smear_momentum,
)
from simulated import D0, D_STAR, B, SimulatedCase, draw_b_mesons, is_reconstructed


def simulate_corrected_mass(rng, count):
    """B -> D mu nu: the mass that is corrected for the missing transverse momentum. In GeV."""
    parent = draw_b_mesons(rng, count)
    q = np.sqrt(MUON**2 + 11.5 * rng.beta(1.1, 2, count))
    _, muon, d = decay_three_body(rng, parent, (0.0, MUON, D0), q, 2 * rng.beta(2, 2, count) - 1)
    flight = parent[1:] / compute_momentum(parent) + rng.normal(0, 0.002, (3, count))
    missing_pt = np.linalg.norm(np.cross((d + muon)[1:], flight, axis=0), axis=0)
    corrected_mass = np.hypot(compute_mass(d + muon), missing_pt) + missing_pt
    return [corrected_mass[is_reconstructed([muon, d], 0.8, 3)]]


def simulate_armenteros(rng, count):
    """KS and Lambda decays: the asymmetry of the daughters' momenta against their transverse momentum."""
    is_lambda = rng.random(count) < 0.3
    pt = 0.3 + rng.exponential(0.7, count)
    parent = draw_forward(rng, np.where(is_lambda, 1.1157, 0.4976), pt)
    tracks = decay_two_body(parent, np.where(is_lambda, PROTON, PION), PION, draw_isotropic(rng, count))
    a, b = (smear_momentum(rng, p, 0.03)[1:] + rng.normal(0, 0.006, (3, count)) for p in tracks)
    axis = (a + b) / np.linalg.norm(a + b, axis=0)
    longitudinal = [np.sum(p * axis, axis=0) for p in (a, b)]
    asymmetry = (longitudinal[0] - longitudinal[1]) / (longitudinal[0] + longitudinal[1])
    return [asymmetry, np.linalg.norm(np.cross(a, axis, axis=0), axis=0)]


def simulate_two_hypotheses(rng, count):
    """B -> K pi with radiation: the masses under the pi pi and the K K hypotheses. Weighted."""
    tracks = decay_two_body(
        draw_b_mesons(rng, count, B - rng.gamma(0.15, 0.15, count).clip(0, 2)), KAON, PION, draw_isotropic(rng, count)
    )
    a, b = (smear_momentum(rng, p, 0.005) for p in tracks)
    selected = is_reconstructed([a, b], 0.8, 3)
    return [
        *(compute_mass(set_mass(a, m) + set_mass(b, m))[selected] for m in (PION, KAON)),
        rng.lognormal(0, 0.6, selected.sum()),
    ]


def simulate_track_spectrum(rng, count):
    """Kaons from D0 -> K pi: the logarithms of momentum and transverse momentum, and the opening angle."""
    kaon, pion = decay_two_body(
        draw_forward(rng, D0, 1 + rng.exponential(2, count)), KAON, PION, draw_isotropic(rng, count)
    )
    cosine = np.sum(kaon[1:] * pion[1:], axis=0) / compute_momentum(kaon) / compute_momentum(pion)
    selected = is_reconstructed([kaon, pion], 0.3, 3)
    columns = [compute_momentum(kaon), compute_pt(kaon), np.arccos(cosine)]
    return [np.log(column)[selected] for column in columns]


def simulate_cascade(rng, count):
    """B -> D* pi pi with a lost photon: the masses of both D pi pairs and of all three, and the log of a pion's pT."""
    pair = draw_breit_wigner(rng, 0.775, 0.149, 0.3, 2.5, count)
    a, b, d_star = decay_three_body(
        rng, draw_b_mesons(rng, count), (PION, PION, D_STAR), pair, np.cbrt(rng.uniform(-1, 1, count))
    )
    d, _ = decay_two_body(d_star, D0, 0.0, draw_isotropic(rng, count))
    a, b, d = (smear_momentum(rng, p, 0.03) for p in (a, b, d))
    selected = is_reconstructed([a, b, d], 0.3, 2)
    columns = [compute_mass(d + a), compute_mass(d + b), compute_mass(a + b + d), np.log(compute_pt(a))]
    return [column[selected] for column in columns]


HELD_OUT_DECAYS = {
    case.name: case
    for case in (
        SimulatedCase(simulate_corrected_mass, [(3.0, 7.0)], 5_000, (300,), 2_000_000),
        SimulatedCase(simulate_armenteros, [(-1.0, 1.0), (0.0, 0.25)], 30_000, (80, 80), 2_000_000),
        SimulatedCase(simulate_two_hypotheses, [(4.9, 5.4), (5.0, 5.6)], 10_000, (80, 80), 1_000_000, weighted=True),
        SimulatedCase(
            simulate_track_spectrum, [(1.0, 6.0), (-1.3, 2.5), (-5.0, -0.5)], 30_000, (24, 24, 24), 2_000_000
        ),
        SimulatedCase(
            simulate_cascade, [(2.0, 5.2), (2.0, 5.2), (4.7, 5.5), (-1.3, 2.5)], 50_000, (24, 24, 10, 8), 2_000_000
        ),
    )
}
