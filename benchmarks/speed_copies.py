"""`epcheck ARGUMENTS...` with each node test COPIES times over. Prints its peak memory last."""

import resource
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
    status = cli.main(arguments)
    # The harness, and the largest of its workers.
    who = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak = sum(resource.getrusage(each).ru_maxrss for each in who)
    print(peak if sys.platform == "darwin" else peak * 1024)
    return status


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
