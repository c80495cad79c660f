"""Validates policies with Cedar's binding, and decides each case of a `policy test` report anew.

Usage: official.py SCHEMA FOLDER REPORT
"""

import ipaddress
import json
import sys
from pathlib import Path
from typing import Any

import cedarpy

LEVELS = {
    "none": [],
    "process": ["process"],
    "session": ["process", "session"],
    "session_verified": ["process", "session", "verified"],
    "call": ["process", "session", "call"],
    "call_verified": ["process", "session", "call", "verified"],
}

SCHEMA = Path(sys.argv[1]).read_text()
POLICIES = "\n".join(path.read_text() for path in Path(sys.argv[2]).rglob("*.cedar"))


def domains(host: str) -> list[dict[str, str]]:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        labels = host.split(".")
        return [{"type": "Domain", "id": ".".join(labels[at:])} for at in range(len(labels))]
    return []


def is_allowed(facts: dict[str, Any], level: str) -> bool:
    agent = {"type": "Agent", "id": facts["principal"]["program"]["path"]}
    host = {"type": "Host", "id": facts["resource"]["name"]}
    entities = [
        {"uid": agent, "attrs": facts["principal"], "parents": []},
        {"uid": host, "attrs": facts["resource"], "parents": domains(host["id"])},
    ]
    approval = {flag: flag in LEVELS[level] for flag in LEVELS["call_verified"]}
    request = {
        "principal": f"Agent::{json.dumps(agent['id'])}",
        "action": f"Action::{json.dumps(facts['action'])}",
        "resource": f"Host::{json.dumps(host['id'])}",
        "context": {**facts["context"], "approval": approval},
    }
    result = cedarpy.is_authorized(request, POLICIES, entities, SCHEMA)
    assert not result.diagnostics.errors, result.diagnostics.errors
    return bool(result.allowed)


def needs(case: dict[str, Any]) -> str:
    per_call = (case["credential"] or {}).get("per_call")
    for level, flags in LEVELS.items():
        may_do = "call" in flags or not per_call
        if may_do and all(is_allowed(facts, level) for facts in case["facts"]):
            return level
    return "denied"


validation = cedarpy.validate_policies(POLICIES, SCHEMA)
assert validation.validation_passed, validation.errors

cases = json.loads(Path(sys.argv[3]).read_text())["cases"]
cases = [case for case in cases if "unreadable" not in json.dumps(case["facts"])]
for case in cases:
    assert case["facts"], case
    assert needs(case) == case["needs"], case
print(len(cases), "cases agree")
