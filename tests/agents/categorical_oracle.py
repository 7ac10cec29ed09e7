"""Categorical critics' targets and losses in float64 NumPy, written as plain loops."""

import math

import numpy as np


def softmax(logits):
    shifted = np.exp(logits - logits.max(-1, keepdims=True))
    return shifted / shifted.sum(-1, keepdims=True)


def projected(probabilities, moved, atoms):
    """Algorithm 1 of Bellemare et al. (2017), in which an exact hit keeps its probability."""
    result, gap = np.zeros(moved.shape), atoms[1] - atoms[0]
    for row, atom in np.ndindex(moved.shape):
        place = min(
            (np.clip(moved[row, atom], atoms[0], atoms[-1]) - atoms[0]) / gap, len(atoms) - 1
        )
        below, above = math.floor(place), math.ceil(place)
        if below == above:
            result[row, below] += probabilities[row, atom]
        else:
            result[row, below] += probabilities[row, atom] * (above - place)
            result[row, above] += probabilities[row, atom] * (place - below)
    return result


def soft_target(next_logits, entropy_cost, batch, discount, atoms):
    """Returns the target's probabilities, given every target critic's logits for (s', a')."""
    chosen, moved = [], []
    for row, (reward, mask) in enumerate(zip(batch.rewards, batch.masks, strict=True)):
        chosen.append(min(softmax(next_logits[:, row]), key=lambda p: p @ atoms))
        moved.append(reward + discount * mask * (atoms - entropy_cost[row]))
    return projected(np.array(chosen), np.array(moved), atoms)


def cross_entropy(logits, target):
    """Returns each row's loss, summed over the critics."""
    return sum(-(target * np.log(softmax(member))).sum(1) for member in logits)
