"""The options that say how to read an input. Every command that reads one has them all."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Option


def option(*names: str, metavar: str, help: str) -> Any:
    return Option(*names, metavar=metavar, help=help, show_default=False)


@dataclass(frozen=True)
class _InputOption:
    flag: str
    setting: str  # with a dot after its section
    metavar: str
    help: str
    repeatable: bool = False

    @property
    def parameter(self) -> inspect.Parameter:
        kind = list[str] | None if self.repeatable else str | None
        annotation: Any = Annotated[kind, option(self.flag, metavar=self.metavar, help=self.help)]
        name = self.setting.replace(".", "_")
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_NAMED = [
    _InputOption("--actual", "columns.actual", "COLUMN", "The outcomes (default: actual or y_true)."),
    _InputOption("--prediction", "columns.predictions", "COLUMN", "A model's predictions; repeat for more.", True),
    _InputOption("--slice", "slices", "COLUMN", "Also score per value of this; repeatable.", True),
    _InputOption("--id", "columns.id", "COLUMN", "What tells rows apart; repeatable.", True),
    _InputOption("--time", "columns.time", "COLUMN", "When each row happened, for honest intervals."),
    _InputOption("--weight", "columns.weight", "COLUMN", "Each row's weight."),
    _InputOption("--model", "columns.model", "COLUMN", "In a long file, what names the model."),
    _InputOption("--missing-predictions", "missing_predictions", "refuse|drop", "For rows that a model lacks."),
    _InputOption("--time-format", "time_format", "FORMAT", "Of times saved as text, such as %d/%m/%Y."),
    _InputOption("--decimal", "csv.decimal", ".|,", "The decimal mark of numbers saved as text."),
    _InputOption("--delimiter", "csv.delimiter", "CHARACTER", "Between a CSV file's fields."),
    _InputOption("--encoding", "csv.encoding", "NAME", "Of a CSV file, if not UTF-8."),
    _InputOption("--sheet", "csv.sheet", "NAME", "Of a workbook."),
]
_ANY = _InputOption("--set", "assigned", "KEY=VALUE", "Any other setting, such as columns.series=store.", True)


def with_input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Offer these options in place of the command's parameter `options`, which then gets them as settings."""

    @wraps(command)
    def run(**given: Any) -> None:
        from offby.config.loading import assignments, merged

        settings = assignments(given.pop(_ANY.parameter.name) or ())
        for option in _NAMED:
            if value := given.pop(option.parameter.name):
                section, _, key = option.setting.rpartition(".")
                settings = merged(settings, {section: {key: value}} if section else {key: value})
        command(options=settings, **given)

    signature, offered = inspect.signature(command), [option.parameter for option in [*_NAMED, _ANY]]
    parameters = [new for old in signature.parameters.values() for new in (offered if old.name == "options" else [old])]
    vars(run)["__signature__"] = signature.replace(parameters=parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
