"""Checks JSON values against the types of an official MCP schema, and prints each defect.

Usage: validate.py SCHEMA_FILE CHECKS_FILE, the second holding a list of [type name, value].
"""

import json
import sys
from pathlib import Path

from jsonschema.validators import validator_for

schema, checks = (json.loads(Path(name).read_bytes()) for name in sys.argv[1:])
types_key = "$defs" if "$defs" in schema else "definitions"

for type_name, value in checks:
    validator = validator_for(schema)({**schema, "$ref": f"#/{types_key}/{type_name}"})
    for defect in validator.iter_errors(value):
        print(f"not a {type_name}, at {defect.json_path}: {defect.message}")
