"""agent-ext beside its peers, in one run: `python -m benchmarks.peers [loops | jupyter | PRODUCT]...`."""

import argparse
import sys

from benchmarks._provider import provider

from . import in_jupyter, in_python
from .environments import US, install

SUITES = {"jupyter": in_jupyter, "loops": in_python}
NAMES = [*SUITES, *dict.fromkeys([*in_jupyter.PRODUCTS, *in_python.PRODUCTS])]


def chosen(names):
    """The products to run in each suite. We and the suite's floor always take part."""
    for title, suite in SUITES.items():
        if named := [product for product in suite.PRODUCTS if not names or {title, product} & names]:
            yield suite, [product for product in suite.PRODUCTS if product in (US, suite.FLOOR, *named)]


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.peers", description="Run agent-ext beside its peers."
    )
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(NAMES)}")
    names = set(parser.parse_args().only)
    if unknown := names - set(NAMES):
        parser.error(f"no suite or product is named {', '.join(unknown)}; see --help")
    plan = dict(chosen(names))
    for product in dict.fromkeys(product for products in plan.values() for product in products):
        install(product)
    failed = False
    with provider() as (url, scratch):
        for suite, products in plan.items():
            table = suite.compare(products, url, scratch)
            print(table.markdown(), end="\n\n", flush=True)
            failed |= bool(table.failures)
    sys.exit(failed)


if __name__ == "__main__":
    main()
