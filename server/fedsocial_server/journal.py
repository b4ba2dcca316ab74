"""What the server of a secure sum must remember across a restart."""

from pydantic import BaseModel, ConfigDict, Field

from fedsocial_common.privacy.accounting import cost_of
from fedsocial_common.privacy.masks import Words
from fedsocial_common.protocol.messages import Request


class Attempt(BaseModel):
    """One request. Once its uploads are in, `words` is their masked sum and `summed` is S."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    request: Request
    digest: str
    asked: list[str]
    trial: bool = False  # its sum only shows whether somebody spoils it
    summed: list[str] = []
    words: Words | None = Field(None, exclude=True)

    @property
    def rho(self) -> float:
        return cost_of(noise=self.request.noise) if self.request.noise else 0.0


class Voiding(BaseModel):
    """An attempt that was given up, while some of those who were asked are still `owed` its void."""

    request: Request
    digest: str
    owed: list[str]
    signatures: dict[str, str] = {}
    refused: list[str] = []  # keyholders who won't sign


class Journal(BaseModel):
    attempts: int = 0
    spent: float = 0.0  # the ρ of all attempts but the voided ones: the most that any client has been charged
    voids: int = 0
    current: Attempt | None = None
    voiding: list[Voiding] = []
    left_out: dict[str, str] = {}  # the clients that the run goes on without, each with the reason
