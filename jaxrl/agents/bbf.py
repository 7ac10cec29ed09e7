"""BBF: Bigger, Better, Faster (Schwarzer et al., 2023, arXiv:2305.19452)."""

from jaxrl.agents.sr_spr import SRSPR
from jaxrl.fields import Choice, Count, Fraction, NonNegative
from jaxrl.hyperparameters import static


class BBF(SRSPR):
    """`SRSPR` with a wide residual encoder and weight decay.

    The rest of the recipe is in `bbf_default`: harder resets, and schedules that begin again after
    each. They take `horizon` from 10 to 3, and `discount` from 0.97 to 0.997.
    """

    encoder: Choice = static({"kind": "impala", "channels": (64, 128, 128), "blocks": 2})
    hidden_dim: Count = static(2048)
    weight_decay: NonNegative | None = 0.1
    discount: Fraction = 0.97
