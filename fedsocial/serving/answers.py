"""What the HTTP API takes and gives."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from fedsocial_client.inference.explanation import Reason
from fedsocial_common.data.tables.limits import ID_LENGTH

Id = Annotated[str, Field(max_length=ID_LENGTH)]


class Asked(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class Question(Asked):
    user: Id
    item: Id | None = Field(None, description="left out for classification")


class Had(Asked):
    item: Id
    rating: float | None = Field(None, description="default: the top of the scale")


class Newcomer(Asked):
    items: list[Had] = Field([], max_length=200)
    friends: list[Id] = Field([], max_length=200)
    k: int = Field(10, ge=1, le=50)


class Named(BaseModel):
    id: str
    title: str


class Recommendation(BaseModel):
    user: str
    item: str
    title: str
    rank: int
    score: float


class Prediction(BaseModel):
    user: str
    item: str
    prediction: float


class Label(BaseModel):
    user: str
    label: str


class Why(BaseModel):
    """The parts' shares add up to the score. `titles` has the names of the items that have one."""

    user: str
    item: str
    score: float
    parts: list[Reason]
    titles: dict[str, str]


class About(BaseModel):
    task: str
    users: int
    example_user: str
    summary: list[str]
