"""A pandera schema of the user's own, run on each batch of the predictions as they were written."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandera.pandas as pandera
import pyarrow as pa

from offby.config import code
from offby.errors import ConfigError
from offby.reading.batch import Batch
from offby.reading.problems import Problems, Tally, Violation
from offby.validation.screen import failures


def load_schema(reference: Any) -> pandera.DataFrameSchema:
    schema = code.load(reference)
    schema = schema.to_schema() if hasattr(schema, "to_schema") else schema
    if not isinstance(schema, pandera.DataFrameSchema):
        raise ConfigError("`schema` must name a DataFrameSchema or a DataFrameModel of pandera.pandas.")
    return schema


def columns_of(schema: pandera.DataFrameSchema) -> list[str] | None:
    """The columns that the schema needs to see, or None for all."""
    whole = schema.strict or schema.checks or any(column.regex for column in schema.columns.values())
    return None if whole else list(schema.columns)


@dataclass
class OwnSchemaCheck:
    schema: pandera.DataFrameSchema
    problems: Problems = field(default_factory=Problems)

    def add(self, batch: Batch) -> None:
        frame = pa.table(batch.data).to_pandas(ignore_metadata=True)
        for error in failures(self.schema, frame):
            column = str(error.column_name or getattr(error.schema, "name", None) or "")
            name = getattr(error.check, "error", None) or getattr(error.check, "name", None) or error.check
            what = f"failed the check {name} of your schema{f' on {column}' if column else ''}"
            rows = getattr(error.failure_cases, "get", lambda _: None)("index")
            if rows is None or rows.isna().any():  # the fault lies with the column as a whole
                files = Counter({origin.file: origin.rows for origin in batch.origins})
                self.problems.add(
                    Violation("own_schema", column, what, f"pandera says: {str(error)[:200]}"), Tally(files)
                )
            else:
                wrong = np.isin(np.arange(len(batch)), rows.to_numpy(np.int64))
                self.problems.note(Violation("own_schema", column, what, "", column in frame), batch, wrong)

    def merge(self, other: "OwnSchemaCheck") -> None:
        self.problems.merge(other.problems)
