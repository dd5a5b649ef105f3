"""The linear members of a classifier, fitted on the dense features of a sample."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

from gpuforest.tools.annotation.classifier import LinearMember

VARIANCE_FLOOR = 0.01  # of the discriminant, so that no gene seems free of noise
TEMPERATURE = 4  # its log odds are divided by this, since real cells have heavier tails
INVERSE_PENALTY = 25  # of the logistic regression: its C, times the number of genes
# Beyond so many cells the penalty grows with them, or wrong labels would be fitted.
MAX_PENALTY_CELLS = 6_000
SPREAD_FLOOR = 0.3  # keeps a stray molecule of a rare gene from counting as a huge z-score


def fit_discriminant(
    values: np.ndarray, codes: np.ndarray, correction: np.ndarray | float = 0
) -> LinearMember:
    """Linear discriminant analysis, with the covariance shrunk towards its diagonal.

    It is shrunk the more, the fewer cells there are for each gene. `correction` is what the mean
    features of all of a type's cells have over those of these.
    """
    n_cells, n_genes = values.shape
    centroids, weight = means_by_type(values, codes), np.sqrt(balanced_weights(codes))
    scatter = values - centroids[codes]
    centroids += correction
    scatter *= np.sqrt(weight / weight.sum()).astype(np.float32)[:, None]
    shrinkage = n_genes / (n_genes + n_cells)
    spread = np.sqrt(shrinkage * np.einsum("ij,ij->j", scatter, scatter) + VARIANCE_FLOOR)

    # In units of `spread` the covariance is I + scatter.T @ scatter.
    scatter *= np.float32(np.sqrt(1 - shrinkage)) / spread
    centre = centroids.mean(axis=0)
    offsets = ((centroids - centre) / spread).T
    if n_genes <= n_cells:
        solved = _solve_ridge(scatter.T @ scatter, offsets)
    else:  # by Woodbury's identity, which needs only a matrix of cells by cells
        solved = offsets - scatter.T @ _solve_ridge(scatter @ scatter.T, scatter @ offsets)
    weights = (solved / spread[:, None]).astype(np.float64) / TEMPERATURE
    intercepts = -np.einsum("kg,gk->k", (centroids + centre) / 2, weights)
    return LinearMember("discriminant", centroids, weights, intercepts)


def fit_logistic(values: np.ndarray, codes: np.ndarray) -> LinearMember:
    """Multinomial logistic regression with balanced classes, on centred and scaled genes."""
    centroids, weight = means_by_type(values, codes), balanced_weights(codes).astype(np.float32)
    centre = centroids.mean(axis=0)
    scores = values - centre
    spread = np.sqrt(np.einsum("i,ij,ij->j", weight, scores, scores)) + SPREAD_FLOOR
    scores /= spread
    # The weights stand in for the parameter C, which scikit-learn 1.10 deprecates.
    weight *= INVERSE_PENALTY / values.shape[1] * min(len(codes), MAX_PENALTY_CELLS)
    fitted = LogisticRegression(tol=1e-3).fit(scores, codes, sample_weight=weight)
    weights = (fitted.coef_ / spread).T.astype(np.float64)
    intercepts = fitted.intercept_.astype(np.float64)
    if len(centroids) == 2:  # scikit-learn keeps only the second class's log odds
        weights, intercepts = weights * [0, 1], intercepts * [0, 1]
    return LinearMember("logistic", centroids, weights, intercepts - centre @ weights)


def balanced_weights(codes: np.ndarray) -> np.ndarray:
    """Weights for cells that add up to 1, with an equal part for each type."""
    sizes = np.bincount(codes)
    return 1 / (sizes[codes] * np.count_nonzero(sizes))


def means_by_type(values: np.ndarray | sp.csr_array, codes: np.ndarray) -> np.ndarray:
    return np.array([values[codes == code].mean(axis=0) for code in range(codes.max() + 1)])


def _solve_ridge(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(I + gram)^-1 @ targets. `gram` is overwritten."""
    gram[np.diag_indices_from(gram)] += 1
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram, overwrite_a=True), targets)
