"""`epcheck ARGUMENTS...` with each node test COPIES times over."""

import sys
from collections.abc import Mapping
from typing import Any

from epcheck import cli
from epcheck.loading.discover import Case, generated
from epcheck.suites import node


def main(copies: int, arguments: list[str]) -> int:
    once = node.cases

    def cases(given: Mapping[str, Any]) -> list[Case]:
        listed = once(given)
        more = ((f"{case.id}.{n}", case.make) for n in range(1, copies) for case in listed)
        return listed + [generated(name, make) for name, make in more if make]

    node.cases = cases
    return cli.main(arguments)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
