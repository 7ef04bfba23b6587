"""What there is to choose about an SAE and its training."""

from dataclasses import dataclass
from typing import Any, Self

from seesae.checks import check_choice, check_count, check_positive

ENCODER_NORMS = ("per_anchor", "per_feature", "none")
GHOST_FUNCTIONS = ("softplus", "relu", "exp", "identity")
FIRING_THRESHOLD = 1e-6  # a smaller activation does not keep a feature alive
NORM_FLOOR = 1e-12  # a shorter weight vector is divided by this, not by its length


@dataclass(frozen=True)
class Settings:
    """The defaults are those that made the post's figures."""

    n_features: int
    k: int | None = 1
    """How many features may be active at once. None keeps them all: a plain ReLU SAE."""
    encoder_norm: str = "per_anchor"
    """Which encoder vectors get length 1: each input's weights across the features
    ("per_anchor"), each feature's weights ("per_feature"), or "none"."""
    tied: bool = False
    """Whether the encoder and the decoder share their raw weights."""
    n_samples: int = 500_000
    """The training budget: `n_samples // n_rows` epochs, and at least one."""
    batch_size: int = 100
    learning_rate: float = 1e-4
    weight_decay: float = 0.0
    """The decay of every weight and bias."""
    decoupled: bool = True
    """Whether the decay shrinks weights directly (AdamW), or is added to the gradient (Adam)."""
    l1: float = 0.0
    """The weight of the L1 penalty."""
    l1_on_raw: bool = True
    """Whether that penalty multiplies by the decoder's raw norms, as the post's code does. The
    model can then shrink them to dodge it. False uses the norms of the forward pass, all 1."""
    ghost_weight: float = 0.1
    """The weight of the ghost loss; 0 turns it off."""
    ghost_function: str = "softplus"
    dead_after: int = 1000
    """A feature is dead once it has not fired for this many samples, counted by whole batches."""
    aux_weight: float = 0.0
    """The weight of the AuxK loss, another cure for dead features; 0 turns it off. It needs a k.
    It weighs one squared error against another. Gao et al.'s code divides each by its own target's
    variance, so a weight of theirs is about 1 / FVU times as strong as the same weight here."""
    aux_k: int = 64
    """How many dead features that loss may use for each sample."""
    standardise: bool = False
    """Whether to train on centred and scaled rows. The model still ends in the user's units."""

    @classmethod
    def for_activations(cls, n_features: int, k: int = 32, **others: Any) -> Self:
        """A top-k SAE for a network's activations, at any offset and scale. `others` override."""
        check_count("k", k)
        usual: dict[str, Any] = {
            "standardise": True,
            "encoder_norm": "none",
            "batch_size": 256,
            "learning_rate": 1e-3,
            "ghost_weight": 0.0,  # in lm_03, AuxK ends with the lower error
            "aux_weight": 1 / 32,  # Gao et al.'s number (arXiv 2406.04093), but weaker: see above
            "aux_k": 2 * k,  # they take half the inputs, which is slow on a CPU
            "dead_after": 10_000,
        }
        return cls(n_features, k, **usual | others)

    def __post_init__(self) -> None:
        for name in ("n_features", "n_samples", "batch_size", "dead_after", "aux_k"):
            check_count(name, getattr(self, name))
        for name in ("weight_decay", "l1", "ghost_weight", "aux_weight"):
            check_positive(name, getattr(self, name), or_zero=True)
        check_positive("learning_rate", self.learning_rate)
        check_choice("encoder_norm", self.encoder_norm, ENCODER_NORMS)
        check_choice("ghost_function", self.ghost_function, GHOST_FUNCTIONS)
        if self.aux_weight and self.k is None:
            raise ValueError("the AuxK loss is for a top-k SAE: set k, or aux_weight=0")
        if self.k is not None:
            check_count("k", self.k)
            if self.k > self.n_features:
                raise ValueError(f"k is {self.k} but there are only {self.n_features} features")
