"""Makes a command from a public function, which declares the options, and a printer.

A printer takes the function's result first. Its other parameters are filled by name with the
options, and one that the function lacks is a flag of the command line alone. A printer that does
not ask for `json` is skipped under --json, and the result is printed as it is.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, Signature, signature
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import typer
from typer.core import TyperCommand, TyperOption

from vitfit import options
from vitfit.cli.output import print_json, showing_progress

_JSON = Parameter("json", Parameter.KEYWORD_ONLY, default=False, annotation=options.Json)
_LISTED_LAST = ("resume", "overwrite", "json")


def build(function: Callable[..., Any], printer: Callable[..., None] | None) -> Callable[..., None]:
    """A function for Typer. Without a printer it is a service, which runs until interrupted."""
    taken = signature(function).parameters
    shown = dict(islice(signature(printer).parameters.items(), 1, None)) if printer else {}
    parameters = {**taken, **{name: each for name, each in shown.items() if name not in taken}}
    parameters |= {"json": _JSON} if printer else {}
    declared = {
        name: found for name, each in parameters.items() if (found := options.declaration(each))
    }

    def run(**given: Any) -> None:
        arguments = {}
        for name in taken.keys() & given.keys():
            if given[name] is not None:
                parse = declared[name][0].parse
                arguments[name] = parse(given[name]) if parse else given[name]
        if printer is None:
            with showing_progress(bars=False), suppress(KeyboardInterrupt):
                function(**arguments)
            return
        with showing_progress():
            result = function(**arguments)
        if given["json"] and "json" not in shown:
            print_json(result)
        else:
            printer(result, **{name: given[name] for name in shown})

    names = sorted(declared, key=lambda name: name in _LISTED_LAST)
    vars(run)["__signature__"] = Signature([_for_typer(parameters[n], *declared[n]) for n in names])
    return run


def _for_typer(parameter: Parameter, option: options.Option, kinds: tuple[Any, ...]) -> Parameter:
    """Python takes a value in several forms, and Typer reads one."""
    name, default = parameter.name, parameter.default
    simple = (kind for kind in (Path, str, bool, int, float) if kind in kinds)
    kind: Any = kinds[0] if get_origin(kinds[0]) is Literal else option.typed or next(simple, str)
    if option.several:
        kind, default = list[kind], default if default is Parameter.empty else None
    text: dict[str, Any] = {
        "help": option.help,
        "metavar": option.metavar,
        "rich_help_panel": option.panel,
    }
    if isinstance(option, options.Argument):
        marker = typer.Argument(**text)
    else:
        marker = typer.Option(options.flag(name), *["-o"] * (name == "output"), **text)
    return Parameter(
        name,
        Parameter.KEYWORD_ONLY,
        default=Parameter.empty if option.required else default,
        annotation=Annotated[kind, marker],
    )


class Command(TyperCommand):
    """Lets one flag take several images or sizes, as in `--images photos/*.jpg`.

    Typer gives a flag one value, so the flag is repeated before each of the others.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {flag: p for p in self.params if isinstance(p, TyperOption) for flag in p.opts}
        words, spread = iter(args), list[str]()
        option, after_model = None, False
        for word in words:
            if word == "--":
                spread += [word, *words]
            elif word.startswith("-"):
                flag, joined, _ = word.partition("=")
                option = options.get(flag)
                value_follows = option is not None and not option.is_flag and not joined
                spread += [word, *islice(words, int(value_follows))]
            elif option and _continues(option, word, after_model=after_model):
                spread += [option.opts[0], word]
            else:
                spread.append(word)
                option, after_model = None, True
        return super().parse_args(ctx, spread)


def _continues(option: TyperOption, word: str, *, after_model: bool) -> bool:
    """Whether `word` is one more value of `option`, and not a MODEL that was typed last."""
    if option.metavar == "HxW...":
        return bool(re.fullmatch(r"\d[\d,xX\u00d7]*(px)?", word))
    return option.metavar == "IMAGES" and after_model
