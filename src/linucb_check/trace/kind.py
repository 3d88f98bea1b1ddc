"""The ways in which a run departs from the textbook's. They decide which lemmas are theorems for it."""

from dataclasses import dataclass

from linucb_check.trace.batch import Batch
from linucb_check.trace.settings import Settings


@dataclass(frozen=True)
class Kind:
    initial_V: bool = False
    weights: bool = False
    delays: bool = False
    discount: bool = False
    fading_lam: bool = False
    window: bool = False
    slates: bool = False

    @staticmethod
    def declared(settings: Settings) -> "Kind":
        return Kind(
            initial_V=settings.initial_V is not None,
            weights=settings.weight != 1,
            delays=settings.delay != 0,
            discount=settings.discount != 1,
            fading_lam=settings.discount_lam,
            window=settings.window is not None,
        )

    def including(self, batch: Batch) -> "Kind":
        """One round is enough to make a run of that kind."""
        shown = {"weights": batch.weight, "delays": batch.delay, "discount": batch.discount, "slates": batch.slate}
        return Kind(**vars(self) | {name: True for name, values in shown.items() if values is not None})

    @property
    def forgets(self) -> bool:
        return self.discount or self.window

    @property
    def is_prompt(self) -> bool:
        """Whether each round has one update, which arrives at once with weight 1 and stays."""
        return not (self.weights or self.delays or self.slates or self.forgets)

    @property
    def keeps_lam(self) -> bool:
        """Whether V − λI is positive semidefinite by construction."""
        return not (self.initial_V or self.fading_lam)
