"""A folder of Parquet files, one for each CDM table, written a chunk of rows at a time."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

Columns = Mapping[str, Any]

# In every Parquet file that the simulator writes, with the version of its layout.
MARK = {b"ipev.simulation": b"1"}

_TEXT_IDS = (
    "domain_id vocabulary_id concept_class_id relationship_id unique_device_id production_id"
)
_TYPE_BY_ENDING = {
    "_date": pa.date32(),
    "_datetime": pa.timestamp("us"),
    "concept_id concept_id_1 concept_id_2": pa.int32(),
    _TEXT_IDS: pa.string(),
    "_id": pa.int64(),
    "_of_birth refills days_supply _count gap_days _of_separation": pa.int32(),
    "quantity value_as_number range_low range_high": pa.float64(),
}


def _type_of(column: str) -> pa.DataType:
    matches = (kind for ends, kind in _TYPE_BY_ENDING.items() if column.endswith((*ends.split(),)))
    return next(matches, pa.string())


@cache
def _schemas() -> dict[str, pa.Schema]:
    tables = yaml.safe_load(Path(__file__).with_name("cdm_columns.yaml").read_text("utf-8"))
    return {
        table: pa.schema([(column, _type_of(column)) for column in columns.split()], MARK)
        for table, columns in tables.items()
    }


def is_simulated(path: Path) -> bool:
    try:
        return MARK.keys() <= (pq.read_schema(path).metadata or {}).keys()
    except (OSError, pa.ArrowInvalid):
        return False


class CdmFolder:
    def __init__(self, path: Path) -> None:
        path.mkdir(exist_ok=True)
        self._path = path
        self._writers: dict[str, pq.ParquetWriter] = {}
        self.rows: Counter[str] = Counter()

    def append(self, table: str, columns: Columns) -> None:
        """Columns that are not given are null."""
        schema = _schemas()[table]
        count = len(next(iter(columns.values())))
        arrays = [
            pa.array(columns[field.name]).cast(field.type)
            if field.name in columns
            else pa.nulls(count, field.type)
            for field in schema
        ]
        if table not in self._writers:
            # Ids rise slowly, so their differences are small and quick to write.
            rising = [name for name in columns if schema.field(name).type == pa.int64()]
            self._writers[table] = pq.ParquetWriter(
                self._path / f"{table}.parquet",
                schema,
                use_dictionary=[name for name in columns if name not in rising],
                column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
            )
        self._writers[table].write_table(pa.table(arrays, schema=schema))
        self.rows[table] += count

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()
