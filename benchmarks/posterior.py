"""The figures in docs/training.md: the four methods on a toy regression, or with --data on the public sets."""

import argparse
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the model card's data sets")
    parser.add_argument("--out", type=Path, default=Path("out/posterior"), help="for the toy's plot and its chains")
    parser.add_argument("--draws", type=int, default=400, help="of each toy chain")
    parser.add_argument("--task", choices=["steering", "segmentation"], help="with --data, only this one")
    parser.add_argument("--quick", action="store_true", help="with --data, only the middle setting of each method")
    arguments = parser.parse_args()
    if arguments.data:
        from posterior_table import compare

        compare(arguments.data, arguments.task, arguments.quick)
    else:
        from posterior_toy import reproduce

        reproduce(arguments.out, arguments.draws)


if __name__ == "__main__":
    main()
