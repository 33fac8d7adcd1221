"""How far seeded draws are from unbiased and from negatively correlated, in standard errors.

`ups` is draws × rows × columns of 0 and 1, and `chances` is rows × columns.
"""

import numpy as np

# The largest of a million honest scores passes this about once in a thousand seeds.
LIMIT = 6


def worst_bias(ups, chances):
    """Of single entries, and of all entries pooled by their chance and by their line."""
    errors, variances = ups.sum(0) - len(ups) * chances, len(ups) * chances * (1 - chances)
    deciles = (chances * 10).astype(int).ravel()
    pools = [(errors, variances)]
    pools.append((np.bincount(deciles, errors.ravel()), np.bincount(deciles, variances.ravel())))
    pools += [
        ((errors * (chances - 0.5)).sum(a), (variances * (chances - 0.5) ** 2).sum(a))
        for a in (0, 1)
    ]
    return max((np.abs(error) / np.sqrt(variance + 1)).max() for error, variance in pools)


def worst_subset(ups, chances):
    """Over every subset of every line: by how much all go up, or all down, too often."""
    worst = -np.inf
    for lines, odds in ((ups, chances), (ups.transpose(0, 2, 1), chances.T)):
        length = odds.shape[1]
        members = (np.arange(2**length)[:, None] >> np.arange(length)) & 1 == 1
        contains = (members[None] >= members[:, None]).all(2)
        for outcomes, line_odds in ((lines, odds), (1 - lines, 1 - odds)):
            for codes, p in zip((outcomes @ 2 ** np.arange(length)).T, line_odds, strict=True):
                together = contains @ np.bincount(codes, minlength=2**length)
                bound = np.where(members, p, 1).prod(1)
                spread = np.sqrt(len(ups) * bound * (1 - bound) + 4)
                worst = max(worst, ((together - len(ups) * bound) / spread).max())
    return worst


def worst_pair(ups, chances):
    """Over pairs in a sample of the lines, alone and pooled by how far apart they are."""
    worst = -np.inf
    for lines, odds in ((ups, chances), (ups.transpose(0, 2, 1), chances.T)):
        length = odds.shape[1]
        sample = np.linspace(0, len(odds) - 1, min(len(odds), 4096 // length)).astype(int)
        power = np.zeros((len(ups), length + 1))
        for line in sample:
            errors = (lines[:, line] - odds[line]).astype(np.float32)
            spread = odds[line] * (1 - odds[line])
            scores = errors.T @ errors / np.sqrt(len(ups) * np.outer(spread, spread) + 16)
            worst = max(worst, np.triu(scores, 1).max())
            power += np.abs(np.fft.rfft(errors, 2 * length)) ** 2
        # Pairs in one draw depend on each other, so a pool's spread is measured over the draws.
        pools = np.fft.irfft(power)[:, 1:length]
        scores = pools.sum(0) / np.sqrt(len(ups) * pools.var(0) + 16)
        worst = max(worst, scores.max(initial=-np.inf))
    return worst
