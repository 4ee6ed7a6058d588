"""The entry point of `bnn`. It imports no library itself, so that `bnn doctor` runs on a broken installation."""

import sys

from bnn_perception.errors import InstallError, explaining_failed_imports


def main() -> None:
    try:
        with explaining_failed_imports():
            from bnn_perception.cli.main import main as run_command

            run_command()
    except InstallError as error:
        if sys.argv[1:2] == ["doctor"]:  # The library that parses options is itself broken.
            from bnn_perception.doctor.report import print_report

            sys.exit(print_report(model="road", device="auto", as_json="--json" in sys.argv))
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
