"""Generated families of clustering problems. A draw gives points and classes; class -1 is noise.

The clusterer's rules were made on `SEEN`. `UNSEEN` is kept for scoring them: whoever changes a rule
because of a score there should move that family to `SEEN`, and write another.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.stats import special_ortho_group

Problem = tuple[np.ndarray, np.ndarray]


def join(parts: list[np.ndarray], rng: Generator, noise: float = 0) -> Problem:
    """The parts as classes, among a share `noise` of as many points spread evenly around them."""
    X = np.vstack(parts)
    y = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    margin = 0.05 * np.ptp(X, axis=0)
    even = rng.uniform(X.min(0) - margin, X.max(0) + margin, (int(noise * len(X)), X.shape[1]))
    return np.vstack([X, even]), np.r_[y, np.full(len(even), -1)]


def apart(rng: Generator, k: int, d: int, gap: float) -> np.ndarray:
    """Random centres, packed closely but no two nearer than `gap`."""
    centres, side = [np.zeros(d)], gap / 2
    while len(centres) < k:
        new, side = rng.uniform(-side, side, d), side * 1.002
        if np.linalg.norm(centres - new, axis=1).min() > gap:
            centres.append(new)
    return np.array(centres)


def arc(rng: Generator, n: int, radius: float, blur: float, turn: float = 1) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi * turn, n)
    return radius * np.c_[np.cos(angle), np.sin(angle)] + rng.normal(0, blur, (n, 2))


def box(rng: Generator, n: int, width: float, height: float) -> np.ndarray:
    return rng.uniform(0, (width, height), (n, 2))


def ball(rng: Generator, n: int, d: int = 2, inner: float = 0) -> np.ndarray:
    directions = rng.normal(size=(n, d))
    radii = rng.uniform(inner**d, 1, (n, 1)) ** (1 / d)
    return radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def turned(rng: Generator, points: np.ndarray) -> np.ndarray:
    return points @ special_ortho_group.rvs(points.shape[1], random_state=rng)


def bars(rng: Generator) -> Problem:
    return join([box(rng, 500, 30, 1) + np.array([0, 3 * i]) for i in range(3)], rng)


def even_square(rng: Generator) -> Problem:
    return join([box(rng, 2000, 1, 1)], rng)


def framed_blob(rng: Generator) -> Problem:
    square = rng.uniform(-5, 5, (6000, 2))
    frame = square[np.abs(square).max(axis=1) > 4][:1500]
    return join([frame, rng.normal(0, 0.6, (300, 2))], rng)


def noisy_arcs(rng: Generator) -> Problem:
    return join([arc(rng, 700, radius, 0.2, turn=0.5) for radius in (3, 5, 7)], rng, 500 / 2100)


def many_blobs(rng: Generator) -> Problem:
    centres = apart(rng, rng.integers(12, 45), 2, rng.uniform(4, 5.5))
    return join([rng.normal(centre, 1, (80, 2)) for centre in centres], rng)


def unequal_blobs(rng: Generator) -> Problem:
    centres = apart(rng, rng.integers(3, 9), 2, 7)
    sizes = rng.choice([40, 100, 600], len(centres))
    parts = zip(centres, rng.uniform(0.4, 1.5, len(centres)), sizes, strict=True)
    return join([rng.normal(centre, width, (n, 2)) for centre, width, n in parts], rng)


def ellipsoids(rng: Generator) -> Problem:
    d = rng.integers(3, 20)
    shapes = [rng.normal(size=(120, d)) * rng.uniform(0.3, 1.6, d) for _ in range(5)]
    return join([turned(rng, s) + c for s, c in zip(shapes, apart(rng, 5, d, 5), strict=True)], rng)


def moons(rng: Generator) -> Problem:
    blur, sizes = rng.uniform(0.05, 0.11), rng.choice([120, 300, 500], 2)
    upper, lower = (arc(rng, n, 1, blur, turn=0.5) for n in sizes)
    return join([upper, np.array([1, 0.5]) - lower], rng)


def noisy_rings(rng: Generator) -> Problem:
    parts = [arc(rng, 400, radius, 0.1) for radius in range(1, rng.integers(3, 5))]
    return join(parts, rng, rng.uniform(0.03, 0.15))


def discs(rng: Generator) -> Problem:
    """Flat-topped, of unequal sizes, and nearly touching."""
    radii = rng.uniform(0.6, 1.1, rng.integers(3, 8))
    places = zip(radii, apart(rng, len(radii), 2, 2.2), strict=True)
    return join([r * ball(rng, int(200 * r**2)) + centre for r, centre in places], rng)


def necked_discs(rng: Generator) -> Problem:
    """Flat-topped, in a row, and overlapping at their rims."""
    radii = rng.uniform(0.6, 1.5, rng.integers(3, 6))
    middles = 0.99 * (2 * np.cumsum(radii) - radii)
    places = zip(radii, middles, strict=True)
    return join([r * ball(rng, int(150 * r**2)) + np.array([x, 0]) for r, x in places], rng)


def even_box(rng: Generator) -> Problem:
    sides = 10 ** rng.uniform(0, 1.3, rng.integers(1, 4))
    return join([rng.uniform(0, sides, (int(10 ** rng.uniform(2, 3.3)), len(sides)))], rng)


def noisy_shapes(rng: Generator) -> Problem:
    """Thick bands, slabs and discs of one density, close together in even noise."""
    band = 3 * ball(rng, 2400, inner=0.65)
    parts = [
        band[band[:, 0] < 1.5],
        1.3 * ball(rng, 650),
        box(rng, 900, 1, 7) + np.array([2.2, -3.5]),
    ]
    parts += [box(rng, 1000, 8, 1) + np.array([-3, 4.1]), 0.8 * ball(rng, 260) + np.array([4.6, 0])]
    return join(parts, rng, rng.uniform(0.08, 0.15))


def spirals(rng: Generator) -> Problem:
    k = rng.integers(2, 4)
    along = np.sqrt(rng.uniform(0.05, 1, (k, 500)))
    angles = 3 * np.pi * along + 2 * np.pi * np.arange(k)[:, None] / k
    parts = along[..., None] * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    return join(list(rng.normal(parts, 0.012)), rng)


def skewed(rng: Generator) -> Problem:
    """As measurements are: long right tails, and columns in different units."""
    d, k = rng.integers(4, 14), rng.integers(2, 5)
    X, y = join([rng.normal(c, 1, (rng.integers(80, 250), d)) for c in apart(rng, k, d, 4.5)], rng)
    return np.exp(0.35 * X) * 10 ** rng.uniform(-1, 2, d), y


def one_lump(rng: Generator) -> Problem:
    d = rng.integers(1, 6)
    return join([rng.standard_t(8, (rng.integers(200, 1500), d)) * rng.uniform(1, 3, d)], rng)


def waves(rng: Generator) -> Problem:
    x = rng.uniform(0, 12, (rng.integers(2, 5), 500))
    parts = [np.c_[t, np.sin(t) + 1.8 * i + rng.normal(0, 0.15, 500)] for i, t in enumerate(x)]
    return join(parts, rng, rng.uniform(0, 0.15))


def chain(rng: Generator) -> Problem:
    """Linked rings in three dimensions."""
    flat = [np.c_[arc(rng, 400, 1, 0.08), rng.normal(0, 0.08, 400)] for _ in range(3)]
    links = [ring[:, [0, 2, 1]] if i % 2 else ring for i, ring in enumerate(flat)]
    return join([ring + np.array([1.35 * i, 0, 0]) for i, ring in enumerate(links)], rng, 0.05)


def shells(rng: Generator) -> Problem:
    d = rng.integers(2, 5)
    return join([ball(rng, 250, d), 3 * ball(rng, 900, d, inner=0.8)], rng)


def blobs_in_noise(rng: Generator) -> Problem:
    d = rng.integers(2, 5)
    centres = apart(rng, rng.integers(4, 10), d, 8)
    parts = [rng.normal(c, rng.uniform(0.6, 1.2), (rng.integers(80, 300), d)) for c in centres]
    return join(parts, rng, rng.uniform(0.15, 0.4))


def tiles(rng: Generator) -> Problem:
    widths = rng.uniform(1, 4, rng.integers(2, 5))
    lefts = np.cumsum(widths + 0.35) - widths
    corners = [
        (width, (left, low)) for width, left in zip(widths, lefts, strict=True) for low in (0, 2.35)
    ]
    return join([box(rng, int(130 * width), width, 2) + at for width, at in corners], rng)


def letters(rng: Generator) -> Problem:
    """Each is three strokes joined end to end, in even noise."""
    parts = []
    for centre in apart(rng, rng.integers(3, 7), 2, 3.4):
        corners = turned(rng, np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]])[rng.permutation(4)])
        along = rng.uniform(0, 3, 600)
        stroke = np.stack([np.interp(along, range(4), column) for column in corners.T], axis=1)
        parts.append(rng.normal(stroke + centre, 0.1))
    return join(parts, rng, 0.12)


def heavy_tails(rng: Generator) -> Problem:
    d = rng.integers(2, 9)
    return join(
        [c + rng.standard_t(3, (200, d)) for c in apart(rng, rng.integers(3, 7), d, 8)], rng
    )


def topics(rng: Generator) -> Problem:
    """As sentence embeddings are: unit rows of 128, each class with directions of its own."""
    sizes = rng.integers(60, 250, rng.integers(4, 12))
    parts = [rng.normal(size=(n, 6)) @ rng.normal(0, 0.35, (6, 128)) for n in sizes]
    X, y = join([rng.normal(part + rng.normal(0, 0.5, 128), 0.8) for part in parts], rng)
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


def bananas(rng: Generator) -> Problem:
    parts = []
    for centre in apart(rng, rng.integers(3, 7), 2, 5):
        t = rng.normal(size=250)
        parts.append(turned(rng, np.c_[t, 0.35 * t**2 + rng.normal(0, 0.25, 250)]) + centre)
    return join(parts, rng)


def small_blobs(rng: Generator) -> Problem:
    d = rng.integers(2, 6)
    centres = apart(rng, rng.integers(2, 6), d, 5)
    return join([rng.normal(c, 1, (rng.integers(20, 50), d)) for c in centres], rng)


def even_ring(rng: Generator) -> Problem:
    return join([ball(rng, rng.integers(400, 2000), inner=0.7)], rng)


def tight_waves(rng: Generator) -> Problem:
    x = rng.uniform(0, 12, (rng.integers(3, 6), 600))
    parts = [np.c_[t, np.sin(t) + 1.1 * i + rng.normal(0, 0.15, 600)] for i, t in enumerate(x)]
    return join(parts, rng, 0.25)


def noisy_spirals(rng: Generator) -> Problem:
    X, y = spirals(rng)
    return join([X[y == arm] for arm in range(y.max() + 1)], rng, 0.25)


def noisy_tiles(rng: Generator) -> Problem:
    X, y = tiles(rng)
    return join([X[y == tile] for tile in range(y.max() + 1)], rng, 0.2)


def bridged_shells(rng: Generator) -> Problem:
    """Nested bands, which a thin line of noise runs through."""
    X, y = join([r * ball(rng, 500 * r, inner=1 - 0.45 / r) for r in (1, 2, 3)], rng, 0.1)
    line = np.c_[rng.uniform(-3, 3, 120), rng.normal(0, 0.03, 120)]
    return np.vstack([X, line]), np.r_[y, np.full(len(line), -1)]


def spooned_bananas(rng: Generator) -> Problem:
    t = rng.normal(size=(rng.integers(2, 5), 400))
    bend = 0.35 * t**2 + rng.normal(0, 0.22, t.shape)
    return join([np.c_[t[i], bend[i] + 1.1 * i] for i in range(len(t))], rng)


def crowded_tails(rng: Generator) -> Problem:
    centres = apart(rng, rng.integers(6, 14), 2, 4.5)
    return join([c + rng.standard_t(3, (rng.integers(80, 400), 2)) for c in centres], rng)


def dense_beside_sparse(rng: Generator) -> Problem:
    tight = [rng.normal((x, 0), 0.25, (300, 2)) for x in (0, 1.3, 2.6)]
    return join([*tight, arc(rng, 200, 3.5, 0.3, turn=0.5) + np.array([1.3, -1])], rng)


def folded_sheets(rng: Generator) -> Problem:
    """Two curved sheets, one over the other, turned into ten dimensions."""
    u = rng.uniform(-2, 2, (2, 700, 2))
    sheets = [np.c_[u[i], np.sin(1.5 * u[i, :, 0]) + 1.1 * i, np.zeros((700, 7))] for i in (0, 1)]
    X, y = join([rng.normal(sheet, 0.06) for sheet in sheets], rng, 0.1)
    return turned(rng, X), y


Family = Callable[[Generator], Problem]
SEEN: tuple[Family, ...] = (
    *(bars, even_square, framed_blob, noisy_arcs, many_blobs, unequal_blobs, ellipsoids),
    *(moons, noisy_rings, discs, noisy_shapes, spirals, skewed, one_lump, necked_discs, even_box),
)
UNSEEN: tuple[Family, ...] = (
    *(waves, chain, shells, blobs_in_noise, tiles, letters, heavy_tails, topics, bananas),
    *(small_blobs, even_ring, tight_waves, noisy_spirals, noisy_tiles, bridged_shells),
    *(spooned_bananas, crowded_tails, dense_beside_sparse, folded_sheets),
)
