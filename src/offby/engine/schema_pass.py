"""The pass that runs a user's own pandera schema over the predictions as they were written."""

from dataclasses import replace
from functools import partial

from offby.engine.passes import Passes
from offby.reading.dataset import Dataset
from offby.reading.files import find_column
from offby.validation import own_schema
from offby.validation.validator import ValidationReport


def check_own_schema(dataset: Dataset, passes: Passes, report: ValidationReport) -> None:
    """Enter what fails in the report, which refuses the input after the main pass."""
    schema = own_schema.load_schema(dataset.config.own_schema)
    for predictions in dataset.predictions:
        groups, unique_keys = own_schema.alike_files(schema, predictions.files), []
        for files in groups:
            own = own_schema.OwnSchema.on(schema, files[0])
            source = dataset.as_written(predictions, files, own.columns)
            if len(groups) == 1 and own.fits_in_memory(source):
                report.problems.merge(own.check_whole(source))
                continue
            report.schema_in_batches = True
            start = partial(own_schema.SchemaCheck, own.for_batches(source))
            report.problems.merge(passes.runner.fold("Checking", source, own.columns, start).problems)
            unique_keys += [columns for columns in own.unique_keys() if columns not in unique_keys]
        for columns in unique_keys:
            files = [file for file in predictions.files if all(find_column(file, name) for name in columns)]
            keyed = own_schema.with_key(dataset.as_written(predictions, files, columns), columns)
            if (tally := replace(passes, source=keyed).repeated([own_schema.KEY])).rows:
                report.problems.add(own_schema.not_unique(columns), tally)
