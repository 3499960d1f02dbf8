"""Autoregressive flows."""

from zoo_core import Spec, hookimpl


@hookimpl
def zoo_models() -> list[Spec]:
    return [
        Spec("maf", "zoo_maf_iaf.models:MAF", "Masked autoregressive flow"),
        Spec("iaf", "zoo_maf_iaf.models:IAF", "Inverse autoregressive flow, by exact likelihood"),
    ]
