"""The JSON Schema of the results file: python -m xconform.reports.schema."""

import json

import msgspec

from xconform.reports.model.results import FORMAT, Results


def text() -> str:
    schema = msgspec.json.schema(Results)
    schema["$defs"]["Results"]["properties"]["format"] = {"enum": list(range(1, FORMAT + 1))}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=1, sort_keys=True) + "\n"


if __name__ == "__main__":
    print(text(), end="")
