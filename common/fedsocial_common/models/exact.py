"""Operations that give a user the same bits wherever that user stands in a batch.

PyTorch computes the last few numbers of a tensor by other code than the rest, and a matrix product adds in an order
that depends on the shapes. A server that chooses the weights can magnify such a difference at will, and then one user's
presence moves other users' terms. Addition, multiplication, division and square roots are rounded correctly in any
code, and `exp` and `log` use one routine throughout, so everything here is written with those.
"""

from torch import Tensor

from fedsocial_common.models.batch import with_gradient

_EXACT_BITS = 53  # of a float64


def sigmoid(x: Tensor) -> Tensor:
    y = x.detach().neg().exp_().add_(1).reciprocal_()
    return with_gradient(y.clone, lambda g: [g * y * (1 - y)], x) if x.requires_grad else y


def tanh(x: Tensor) -> Tensor:
    """2σ(2x) − 1."""
    y = x.detach().mul(-2).exp_().add_(1).reciprocal_().mul_(2).sub_(1)
    return with_gradient(y.clone, lambda g: [g * (1 - y * y)], x) if x.requires_grad else y


def matmul(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows` [users, n] times a public `matrix` [n, m], with no gradient.

    Both are first rounded to so few bits that every partial sum is an integer that a float64 holds. The product is
    then exact, in whatever order it is added up.
    """
    bits = (_EXACT_BITS - matrix.shape[0].bit_length()) // 2
    (left, row_units), (right, column_units) = _integers(rows, 1, bits), _integers(matrix, 0, bits)
    return (left @ right).mul_(row_units).mul_(column_units).to(rows.dtype)


def _integers(values: Tensor, dim: int, bits: int) -> tuple[Tensor, Tensor]:
    """Whole numbers of at most `bits` bits, and what one of them is worth in each vector along `dim`."""
    wide = values.detach().double()
    unit = wide.abs().amax(dim, keepdim=True).clamp_(min=1e-200).div_(2**bits)
    return wide.div(unit).round_(), unit
