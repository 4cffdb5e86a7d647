"""The JSON Schemas in reports/. `python -m memaudit.render.schemas` writes them afresh."""

import msgspec

from memaudit.render.report import Report
from memaudit.result import Result
from memaudit.state import data_folder

MODELS = {"result.schema.json": Result, "report.schema.json": Report}


def schema_text(model: type) -> str:
    schema = msgspec.json.schema(model)
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema"
    # Otherwise the schema would change with each release.
    del schema["$defs"]["Result"]["properties"]["version"]["default"]
    return msgspec.json.format(msgspec.json.encode(schema)).decode() + "\n"


if __name__ == "__main__":
    for name, model in MODELS.items():
        (data_folder("reports") / name).write_text(schema_text(model), encoding="utf-8")
