"""Four-vector kinematics. Momenta have shape (4, events), with the components (E, px, py, pz)."""

from __future__ import annotations

import numpy as np


def compute_invariant_mass(momentum: np.ndarray) -> np.ndarray:
    """Return the invariant mass of each event's `momentum`, or 0 if that is spacelike."""
    return np.sqrt(np.maximum(momentum[0] ** 2 - np.sum(momentum[1:] ** 2, axis=0), 0))


def boost_to_rest_frame(momentum: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """Return `momentum` in the rest frame of the momentum `parent`."""
    parent_mass = compute_invariant_mass(parent)
    energy = (parent[0] * momentum[0] - np.sum(parent[1:] * momentum[1:], axis=0)) / parent_mass
    three_momentum = momentum[1:] - parent[1:] * (momentum[0] + energy) / (parent[0] + parent_mass)
    return np.vstack([energy, three_momentum])


def compute_four_body_variables(momenta: np.ndarray) -> list[np.ndarray]:
    """Return the Cabibbo-Maksymowicz variables m(ab), m(cd), cos(theta_ab), cos(theta_cd) and phi.

    `momenta` holds those of the daughters a, b, c and d in any frame, with shape (daughters, 4, events).
    """
    mother = momenta.sum(axis=0)
    a, b, c, d = (boost_to_rest_frame(momentum, mother) for momentum in momenta)
    ab = a + b
    cd = c + d

    ab_normal = _normalize_vectors(np.cross(a[1:], b[1:], axis=0))
    cd_normal = _normalize_vectors(np.cross(c[1:], d[1:], axis=0))
    sin_phi = np.sum(np.cross(ab_normal, cd_normal, axis=0) * _normalize_vectors(ab[1:]), axis=0)
    cos_phi = np.sum(ab_normal * cd_normal, axis=0)
    return [
        compute_invariant_mass(ab),
        compute_invariant_mass(cd),
        _compute_helicity_cosine(a, ab),
        _compute_helicity_cosine(c, cd),
        np.arctan2(sin_phi, cos_phi),
    ]


def _compute_helicity_cosine(daughter: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """Return the cosine between `daughter`, in the rest frame of `parent`, and the flight direction of `parent`."""
    daughter_direction = _normalize_vectors(boost_to_rest_frame(daughter, parent)[1:])
    cosine = np.sum(daughter_direction * _normalize_vectors(parent[1:]), axis=0)
    return np.clip(cosine, -1, 1)


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=0)
