"""IDP's t-SNE analysis: does purifying move attacked images back to where their class lies?"""

import numpy as np

from pixrinse.models.engines.noise import Floats
from pixrinse.models.evaluation.records import Cluster


def embed(features: dict[str, Floats], labels: list[int], seed: int) -> list[Cluster]:
    """Each group holds the same images, in the same order. The first group is the originals."""
    from sklearn.manifold import TSNE  # It is large, and a job needs it only at its end.

    stacked = np.concatenate(list(features.values()))
    tsne = TSNE(perplexity=min(30, (len(stacked) - 1) / 3), init="random", random_state=seed % 2**32)
    groups = np.split(tsne.fit_transform(stacked), len(features))
    return [measure(name, points, groups[0], labels) for name, points in zip(features, groups, strict=True)]


def measure(name: str, points: Floats, originals: Floats, labels: list[int]) -> Cluster:
    classes = [np.equal(labels, label) for label in set(labels)]
    shifts = [np.linalg.norm(points[c].mean(0) - originals[c].mean(0)) for c in classes]
    spreads = [np.linalg.norm(points[c] - points[c].mean(0), axis=1).mean() for c in classes if c.sum() > 1]
    return Cluster(
        name=name,
        points=points.astype(float).round(2).tolist(),
        centroid_distance=float(np.mean(shifts)),
        inertia=float(np.mean(spreads)) if spreads else None,
    )
