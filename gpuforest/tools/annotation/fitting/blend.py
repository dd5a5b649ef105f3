"""The weights with which the members' probabilities make one calibrated probability."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from gpuforest.tools.annotation.classifier import Blend
from gpuforest.tools.annotation.fitting.linear import balanced_weights

# By member: the weight that it has until held-out cells say otherwise, and what is added to its
# probabilities so that it cannot rule a type out alone.
PRIOR_WEIGHT = {"forest": 0.55, "discriminant": 0.45, "logistic": 0.35}
FLOOR = {"forest": 0.01, "discriminant": 5e-4, "logistic": 1e-4}
PRIOR_SIZE_WEIGHT = 0.2  # of the logarithm of a type's number of cells
MAX_SIZE_WEIGHT = 0.5  # below 1, because a query seldom has the reference's proportions
MIN_WEIGHT, MAX_WEIGHT = 0.05, 4
L2_PENALTY = 0.03  # towards the usual weights. A reference is easier than its queries will be
# Between these numbers of cells the size's weight rises to at least this. So large a reference has
# its tissue's proportions. On simulated relatives this gave .05 of accuracy and .01 of macro-F1.
LARGE_REFERENCE, LARGE_SIZE_WEIGHT = (20_000, 100_000), 0.75


def fit_blend(
    members: list[str], held_out: np.ndarray, codes: np.ndarray, sizes: np.ndarray
) -> Blend:
    """Minimise the log loss of cells that no member was trained on, which also calibrates.

    `held_out` has their probabilities, as (members, cells, types), and `codes` their types.
    `sizes` counts the reference's cells of each type.
    """
    floors = np.array([FLOOR[name] for name in members])
    usual = np.array([PRIOR_WEIGHT[name] for name in members])
    if 2 * len(np.unique(codes)) < len(sizes):
        # Most types have only two cells. A linear model of those is sure of itself and often
        # wrong, and no held-out cell can show it. The forest's simulated cells vary enough.
        usual[np.array(members) != "forest"] = 0
    usual = np.append(usual * sum(PRIOR_WEIGHT.values()) / usual.sum(), PRIOR_SIZE_WEIGHT)
    log_sizes = np.log(sizes / sizes.mean())
    terms = np.concatenate(
        [np.log(held_out + floors[:, None, None]), np.broadcast_to(log_sizes, held_out[:1].shape)]
    )
    # Halfway between counting each cell once, and each type once.
    cell_weights = np.sqrt(balanced_weights(codes))
    cell_weights /= cell_weights.sum() or 1
    cells = np.arange(len(codes))

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.tensordot(weights, terms, 1), axis=1)
        errors = np.exp(logs)
        errors[cells, codes] -= 1
        loss = L2_PENALTY * ((weights - usual) ** 2).sum() - cell_weights @ logs[cells, codes]
        gradient = np.tensordot(terms, cell_weights[:, None] * errors, 2)
        return loss, gradient + 2 * L2_PENALTY * (weights - usual)

    bounds = [(MIN_WEIGHT, MAX_WEIGHT)] * len(members) + [(0, MAX_SIZE_WEIGHT)]
    weights = minimize(loss_and_gradient, usual, jac=True, bounds=bounds).x
    least = np.interp(np.log(sizes.sum()), np.log(LARGE_REFERENCE), (0, LARGE_SIZE_WEIGHT))
    return Blend(weights[:-1], floors, max(weights[-1], least) * log_sizes)
