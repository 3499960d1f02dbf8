"""The model card that goes beside the weights."""

import json
from collections.abc import Mapping
from typing import Any

TEMPLATE = """\
---
library_name: zoo
---

# {model}

A `{model}` model of {space}, trained on {dataset}.

```python
import zoo_core as zoo

samples = zoo.load("path/to/this/folder").sample(64)
```
"""


def model_card(config: Mapping[str, Any], space: str) -> str:
    card = TEMPLATE.format(
        model=config["model"], space=space, dataset=config["dataset"] or "its author's own data"
    )
    for section in ("metrics", "training", "options", "recipe"):
        rows = [
            f"| {name} | {json.dumps(value, ensure_ascii=False).replace('|', '&#124;')} |\n"
            for name, value in config[section].items()
        ]
        if rows:
            card += f"\n## {section.title()}\n\n| Name | Value |\n|---|---|\n{''.join(rows)}"
    return card
