"""Eight chained 4096^3 products whose inputs and output are small enough not to count."""

from torch import Tensor, empty, nn

from bench.inputs import CHAIN_RANK, CHAIN_SIZE

PRODUCTS = 8


def _norm_preserving(columns: int) -> nn.Parameter:
    return nn.Parameter(empty(CHAIN_SIZE, columns).normal_(std=CHAIN_SIZE**-0.5))


class MatMulChain(nn.Module):
    """Expands two thin factors to a square matrix, multiplies, and projects to a thin result.

    Every element of every product contributes to the result.
    """

    def __init__(self) -> None:
        super().__init__()
        self.weight = _norm_preserving(CHAIN_SIZE)
        self.projection = _norm_preserving(CHAIN_RANK)

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return self.chain(left @ right)

    def chain(self, matrix: Tensor) -> Tensor:
        for _ in range(PRODUCTS):
            matrix = matrix @ self.weight
        return matrix @ self.projection


class ReassociatedChain(MatMulChain):
    """The same function for 1/256 of the work, which makes the CPU reference affordable."""

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return left @ self.chain(right)
