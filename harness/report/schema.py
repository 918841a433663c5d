"""The record's JSON Schema: `python -m harness.report.schema > docs/record.schema.json`."""

import json
from typing import Any

import msgspec

from harness.results.record import SCHEMA, Record


def schema() -> dict[str, Any]:
    """Give the schema. It allows unknown fields, since a later harness may add some."""
    generated = msgspec.json.schema(Record)
    record = generated["$defs"]["Record"]
    record["properties"]["schema"] = {"const": SCHEMA}
    record["required"] = ["schema", *record["required"]]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **generated}


if __name__ == "__main__":
    print(json.dumps(schema(), indent=1))
