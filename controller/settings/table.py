"""What every table of the settings shares."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from controller.settings import values

AnyCase = BeforeValidator(values.fold_case)
OneOrMore = BeforeValidator(values.as_list)
Name = Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
