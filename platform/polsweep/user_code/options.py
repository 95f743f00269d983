"""The options of the user's code are its keyword arguments, checked and completed like those of our own models."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import JsonValue, PydanticUserError, TypeAdapter, ValidationError

from polsweep.errors import InputError, suggest
from polsweep.user_code.loading import portable, resolve

MODEL_ARGUMENTS = ("in_channels", "num_classes", "patch_size")

_JSON: TypeAdapter[Any] = TypeAdapter(JsonValue)


@cache
def _parameters(target: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(target, eval_str=True).parameters.values())
    except NameError:  # An annotation that only a type checker can read.
        return list(inspect.signature(target).parameters.values())


def completed(
    reference: str, given: Mapping[str, Any], supplied: tuple[str, ...] = (), skip: int = 0
) -> dict[str, Any]:
    """Check the `given` options, and return them with the defaults that are numbers or text.

    The `supplied` arguments, and a function's first `skip`, are no options.
    """
    target, name = resolve(reference), portable(reference)
    parameters = _parameters(target)[0 if inspect.isclass(target) else skip :]
    named = {
        each.name: each
        for each in parameters
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) and each.name not in supplied
    }
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
    for key in given:
        if key in supplied or not (key in named or takes_any):
            raise InputError(f"{name} has no option '{key}'. {suggest(key, named) if named else 'It has none.'}")
    options = dict(given)
    for key, parameter in named.items():
        if key in given:
            options[key] = _typed(name, parameter, given[key])
        elif parameter.default is parameter.empty:
            raise InputError(f"{name} needs a value for '{key}'.")
        elif isinstance(parameter.default, int | float | str):
            options[key] = _typed(name, parameter, parameter.default)
    return options


def _typed(name: str, parameter: inspect.Parameter, value: Any) -> Any:
    """Return an option's value in its parameter's type.

    A search gives the ends of a range as floats, and learns from their types here whether it is of whole numbers.
    """
    if parameter.annotation is not parameter.empty and not isinstance(parameter.annotation, str):
        try:
            typed = TypeAdapter(parameter.annotation).validate_python(value)
        except ValidationError as error:
            if value is not parameter.default:
                raise InputError(f"{name}'s '{parameter.name}': {error.errors()[0]['msg']}; got {value!r}.") from None
        except PydanticUserError:
            pass
        else:
            with suppress(ValidationError):
                return _JSON.validate_python(typed)
    is_whole = type(parameter.default) is int and isinstance(value, float) and value.is_integer()
    return int(value) if is_whole else value


def call(reference: str, options: Mapping[str, Any], **supplied: Any) -> Any:
    """Call what a reference names with its options, and with those of the `supplied` arguments that it takes."""
    target = resolve(reference)
    names = {parameter.name for parameter in _parameters(target)}
    return target(**options, **{key: value for key, value in supplied.items() if key in names})
