"""Prints aws-models.txt from the service models in the installed botocore."""

import gzip
import json
import re
from collections import defaultdict
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

Model = dict[str, Any]


def latest_models(folder: Path) -> dict[str, Model]:
    models = {}
    for path in sorted(folder.glob("*/*/service-2.json*")):
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        models[path.parent.parent.name] = json.loads(text)
    return models


def is_rest(model: Model) -> bool:
    return bool(model["metadata"]["protocol"].startswith("rest"))


def route(model: Model, operation: Model) -> str:
    """Returns the method and path, and the parameters and headers that mark the operation."""
    path, _, query = operation["http"]["requestUri"].partition("?")
    path = re.sub(r"[^/]*\{[^}]*\+\}[^/]*", "<+>", path)
    path = re.sub(r"[^/]*\{[^/]*", "{x}", path).replace("<+>", "{x+}")
    markers = set(query.split("&")) - {""}
    shape = model["shapes"][operation["input"]["shape"]] if "input" in operation else {}
    if model["metadata"]["serviceId"] == "S3":
        for name in shape.get("required", []):
            member = shape["members"][name]
            if member.get("location") == "querystring":
                markers.add(member["locationName"])
            elif member.get("location") == "header":
                markers.add(member["locationName"].lower())
    return " ".join([operation["http"]["method"], path, *sorted(markers)])


def main() -> None:
    botocore = distribution("botocore")
    services: dict[str, list[tuple[bool, str, Model]]] = defaultdict(list)
    for folder, model in latest_models(Path(str(botocore.locate_file("botocore/data")))).items():
        name = (model["metadata"].get("signingName") or model["metadata"]["endpointPrefix"]).lower()
        services[name].append((folder != name, folder, model))

    print(f"# Written by aws-models.py from botocore {botocore.version}. Do not edit it.")
    for name, entries in sorted(services.items()):
        models = [model for *_, model in sorted(entries, key=lambda entry: entry[:2])]
        style = "rest" if all(map(is_rest, models)) else "rpc"
        print(f"[{name}] {style} {models[0]['metadata']['serviceId']}")
        routes: dict[str, str] = {}
        for model in filter(is_rest, models):
            # Of operations with the same route, the one that is not deprecated is kept.
            for operation in sorted(
                model["operations"].values(), key=lambda one: "deprecated" in one
            ):
                routes.setdefault(route(model, operation), operation["name"])
        for line in sorted(f"{operation} {text}" for text, operation in routes.items()):
            print(line)


main()
