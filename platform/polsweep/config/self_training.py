"""The settings of self-training, in which a model also learns from its own guesses on the unlabelled scene."""

from pydantic import Field

from polsweep.support.section import Section


class SelfTraining(Section):
    """After the epochs on the labels alone come so many `rounds`, each with new guesses.

    Attributes:
        rounds: How often the model guesses anew. With 0 there is no self-training.
        epochs: The epochs of each round. By default, a tenth of `train.epochs`.
        draws: How many pixels or tiles each round draws from the scene. By default, 12,000 pixels, or twice as many
            tiles as train.
        share: The share of each class's guesses that is trained on.
        reads_held_out_scene: Whether `split.by: scene` draws from the scene that is tested, too.
    """

    rounds: int = Field(5, ge=0, le=100)
    epochs: int | None = Field(None, ge=1, le=100_000)
    draws: int | None = Field(None, ge=1, le=1_000_000)
    share: float = Field(0.3, gt=0, le=1)
    reads_held_out_scene: bool = False
