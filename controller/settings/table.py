"""What every table of the settings shares. The string below each key describes it in docs/settings.md."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidatorFunctionWrapHandler, field_validator

from controller.settings import values

AnyCase = BeforeValidator(values.fold_case)
OneOrMore = BeforeValidator(values.as_list)
Name = Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _is_no_flag_for_a_number(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        value = validate(given)
        if isinstance(given, bool) and type(value) in (int, float):  # pydantic would take true for 1
            raise ValueError(f"should be a number, not {str(given).lower()}")
        return value
