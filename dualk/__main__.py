"""The command line: `python -m dualk`."""

import argparse
import sys

import dualk
from dualk import demo
from dualk.arrays.dtypes import FLOATS
from dualk.runtime import discovery
from dualk.tuning import suite


def list_devices(_: argparse.Namespace) -> None:
    listed = [each for backend in discovery.BACKENDS for each in discovery.survey(backend).devices]
    broken = [device for device in listed if device.fault(afresh=True)]
    for device in dualk.devices():
        print(f"{device.name:<10} {device.kind:<4} {device.hardware}")
    for device in broken:
        print(discovery.explain_fault(device))
    for backend in discovery.BACKENDS:
        if not discovery.survey(backend).devices:
            print(f"no {backend} device: {discovery.explain_absence(backend)}")


def tune(arguments: argparse.Namespace) -> None:
    if arguments.batch < 1:
        raise ValueError(f"--batch must be at least 1, and is {arguments.batch}")
    suite.run(dualk.device(arguments.device), arguments.op, arguments.batch, arguments.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dualk", description=dualk.__doc__)
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("devices", help="list the devices, best first").set_defaults(
        run=list_devices
    )
    on_device = argparse.ArgumentParser(add_help=False)
    on_device.add_argument("--device", help="by default $DUALK_DEVICE, or else the best")
    command = commands.add_parser(
        "demo", parents=[on_device], help="run, check and time a model-sized multi_gemv"
    )
    command.set_defaults(run=lambda arguments: demo.run(dualk.device(arguments.device)))
    command = commands.add_parser(
        "tune", parents=[on_device], help="find and store the fastest variants of common calls"
    )
    command.add_argument(
        "--op",
        action="append",
        choices=sorted({job.op.__name__ for job in suite.jobs(1)}),
        help="by default all",
    )
    command.add_argument("--batch", type=int, default=32, help="of the convolutions (default 32)")
    command.add_argument("--dtype", choices=[each.name for each in FLOATS], default="float32")
    command.set_defaults(run=tune)
    arguments = parser.parse_args()
    try:
        arguments.run(arguments)
    except (dualk.DeviceError, ValueError, ArithmeticError, MemoryError, OSError) as error:
        sys.exit(f"dualk: {error}")


if __name__ == "__main__":
    main()
