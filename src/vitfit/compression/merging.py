"""Fewer tokens, by merging each redundant one into the kept token that it most resembles.

Tokens stand in order of seniority, and a token is redundant as far as it resembles a senior one.
So of any set of look-alikes, blank paper for one, the most senior stays and absorbs the rest,
while a token that resembles nothing, such as a small defect, stays whatever its place. Unlike
matching in pairs (ToMe, arXiv 2210.09461), one step can remove any share of the tokens.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from vitfit.geometry import Grid

_FAR = 1e12


def seniority(grid: Grid) -> Tensor:
    """The patches in ordered-dither order: any leading part is spread evenly over the frame."""
    rows, columns = torch.meshgrid(*map(torch.arange, grid), indexing="ij")
    rank = torch.zeros(grid, dtype=torch.long)
    for bit in range(max(grid).bit_length()):
        row, column = (rows >> bit) & 1, (columns >> bit) & 1
        rank = 4 * rank + 2 * (row ^ column) + row
    return rank.flatten().argsort(stable=True)


class Matching(NamedTuple):
    staying: Tensor
    """B x keep: the tokens that stay, in their order."""
    leaving: Tensor
    hosts: Tensor
    """Both B x (N - keep): the other tokens, and the place among the first where each goes."""

    def places(self) -> Tensor:
        """B x N: each token's place among those that stay."""
        own = torch.arange(int(self.staying.shape[1]), device=self.hosts.device)
        tokens = torch.cat([self.staying, self.leaving], dim=1)
        return tokens.scatter(1, tokens, torch.cat([own.expand_as(self.staying), self.hosts], 1))


def match(coordinates: Tensor, weights: Tensor, keep: int) -> Matching:
    """Which `keep` tokens stay, from B x N x R coordinates and B x N weights.

    Merging a token costs its weight times its squared distance to the nearest senior one.
    """
    count = int(coordinates.shape[1])
    order = torch.arange(count, device=coordinates.device)
    halves = (coordinates * coordinates).sum(dim=2, keepdim=True) / 2
    # Half the squared distance from i to j is halves[i] - guests[i] . hosts[j].
    guests = torch.cat([coordinates, torch.ones_like(halves)], dim=2)
    hosts = torch.cat([coordinates, -halves], dim=2)
    nearness = guests @ hosts.transpose(1, 2) - _FAR * (order[:, None] <= order)
    # The first token has no senior, so it always stays and every other has somewhere to go.
    cost = (halves[..., 0] - nearness.amax(dim=2)) * weights
    staying, leaving = cost.argsort(dim=1, descending=True).split([keep, count - keep], dim=1)
    staying = staying.sort(dim=1).values
    nearest = (taken(guests, leaving) @ taken(hosts, staying).transpose(1, 2)).argmax(dim=2)
    return Matching(staying, leaving, nearest)


def merge(tokens: Tensor, sizes: Tensor, matching: Matching) -> tuple[Tensor, Tensor]:
    """The mean of the tokens at each place, by their sizes in patches, and the new sizes.

    B x N x D and B x N -> B x keep x D and B x keep. A mean is shorter than its parts, which would
    make later blocks move it further, so it is stretched to their mean length.
    """
    staying, leaving, hosts = matching
    slots = torch.arange(int(staying.shape[1]), device=hosts.device)
    joining = (hosts[:, None] == slots[:, None]) * sizes.gather(1, leaving)[:, None]
    own = sizes.gather(1, staying)[..., None]

    def summed(rows: Tensor) -> Tensor:
        return own * taken(rows, staying) + joining @ taken(rows, leaving)

    totals, sums = own + joining.sum(dim=2, keepdim=True), summed(tokens)
    return sums * (summed(_lengths(tokens)) / (totals * _lengths(sums))), totals[..., 0]


def taken(rows: Tensor, indices: Tensor) -> Tensor:
    """B x N x D and B x M -> B x M x D. This exports as copies of whole rows."""
    count, width = int(rows.shape[1]), int(rows.shape[2])
    starts = count * torch.arange(rows.shape[0], device=rows.device)
    return rows.reshape(-1, width)[indices + starts[:, None]]


def _lengths(rows: Tensor) -> Tensor:
    # ONNX Runtime does this in half the time of its own norm.
    return ((rows * rows).sum(dim=2, keepdim=True) + 1e-12).sqrt()
