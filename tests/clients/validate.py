"""Checks JSON values against the types of an official MCP schema, and prints each defect.

Usage: validate.py SCHEMA_FILE, with a JSON list of [type name, value] on stdin.
"""

import json
import sys
from pathlib import Path

from jsonschema.validators import validator_for

schema = json.loads(Path(sys.argv[1]).read_bytes())
types_key = "$defs" if "$defs" in schema else "definitions"

for type_name, value in json.load(sys.stdin):
    validator = validator_for(schema)({**schema, "$ref": f"#/{types_key}/{type_name}"})
    for defect in validator.iter_errors(value):
        print(f"not a {type_name}, at {defect.json_path}: {defect.message}")
