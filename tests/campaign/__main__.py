"""`make campaign`: many seeds, the story of one, or the planted bugs."""

import argparse
import logging
import sys

from tests.campaign import planting
from tests.campaign.planted import BUGS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, help="default: 10,000; or 300 for a planted bug that its own seed misses")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int, help="tell this one's story")
    parser.add_argument("--planted", nargs="*", metavar="BUG", help="show that these bugs, or all, are caught")
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    if given.planted is not None and given.seed is None:
        return planting.show_planted(given.planted, 300 if given.seeds is None else given.seeds, given.workers)
    if given.planted is not None:
        bugs = [bug for bug in BUGS if [bug.name] == given.planted]
        planting.plant(bugs[0] if bugs else parser.error("with --seed, name one bug of planted.py"))
    from tests.campaign import seeds

    logging.disable()
    if given.seed is not None:
        return seeds.tell_story(given.seed)
    return seeds.run_many(range(given.first, given.first + (given.seeds or 10_000)), given.workers)


if __name__ == "__main__":
    sys.exit(main())
