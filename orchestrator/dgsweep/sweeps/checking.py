"""Checks values against settings classes, and words the errors for users."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from dgsweep.errors import SettingError, choose, unknown
from dgsweep.sweeps.document import Place

Model = TypeVar("Model", bound=BaseModel)


def as_list(value: Any, place: Place) -> list[Any]:
    """Returns the value as a list, which must not be empty. One value stands for a list of one."""
    if value is None or value == []:
        raise SettingError(place, "needs at least one value")
    return value if isinstance(value, list) else [value]


def as_mapping(value: Any, place: Place) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise SettingError(place, f"expected keys and values, got {value!r}")
    return value or {}


def name_and_settings(value: Any, place: Place) -> tuple[Any, dict[str, Any]]:
    """Reads `cnn` or `{name: cnn, filters: 50}`."""
    if not isinstance(value, dict):
        return value, {}
    if "name" not in value:
        raise SettingError(place, "needs a `name`, as in {name: ewc, strength: 100}")
    return value["name"], {key: item for key, item in value.items() if key != "name"}


def check_keys(values: Mapping[str, Any], valid: list[str], place: Place) -> None:
    for key in values:
        if key not in valid:
            raise SettingError((*place, key), unknown("key", key, valid))


def checked(model: type[Model], values: Mapping[str, Any], place: Place) -> Model:
    check_keys(values, list(model.model_fields), place)
    values = dict(values)
    for key, value in values.items():
        annotation = model.model_fields[key].annotation
        if get_origin(annotation) is Literal:
            values[key] = choose("value", value, get_args(annotation), (*place, key))
        elif type(None) in get_args(annotation) and str(value).lower() == "none":
            values[key] = None
        elif isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise SettingError((*place, key), "is not a yes-or-no setting")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ").replace("Input should", "should")
        # A URL may hold a password.
        is_quoted = first["loc"] not in ((), ("url",)) and first["type"] != "missing"
        got = f", got {first['input']!r}" if is_quoted else ""
        raise SettingError((*place, *first["loc"][:1]), message + got) from error
