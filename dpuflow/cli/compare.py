"""`dpuflow compare`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dpuflow.cli.access import HOST_HELP, HostKey, Overlay, ProfileOption, Sudo, terminal
from dpuflow.cli.console import Json, console, print_json
from dpuflow.cli.eval import BuildFolder
from dpuflow.errors import CheckFailed, InputError

if TYPE_CHECKING:
    from dpuflow.deployment.layers import Difference

_MOST_LISTED = 10


def command(
    folder: BuildFolder,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A picture, or an .npz dump of tensors.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write each layer's int8 tensor to this .npz.")
    ] = None,
    on: Annotated[str, typer.Option(metavar="HOST", help=HOST_HELP)] = "local",
    overlay: Overlay = None,
    board: ProfileOption = None,
    sudo: Sudo = None,
    host_key: HostKey = None,
    as_json: Json = False,
) -> None:
    """Finds the first layer at which a board, or a dump, differs from the exact integers."""
    from dpuflow.build import open_build
    from dpuflow.deployment import layers
    from dpuflow.evaluation.outputs import check_dump_file
    from dpuflow.folders import write_arrays
    from dpuflow.images import read_image

    is_dump, is_local = source.suffix.lower() == ".npz", on == "local"
    if is_local and (overlay or board or sudo or host_key):
        raise InputError("--overlay, --board, --sudo and --host-key are for a board; name it with --on")
    if is_dump and (output or not is_local):
        raise InputError(f"{source}: a dump is compared as it is; --on and -o need a picture")
    if is_local and not (is_dump or output):
        raise InputError("name the board with --on, or write this machine's layers with -o")
    build = open_build(folder)
    if output:
        check_dump_file(output, build)
    model = layers.with_every_layer(build)
    if is_dump:
        _show(layers.compare_dump(model, source), str(source), None, as_json)
        return

    frame, compared = read_image(source), []
    tensors = expected = layers.host_tensors(model, frame)
    if not is_local:
        with terminal(overlay=overlay, profile=board, sudo=sudo, host_key=host_key) as (access, progress):
            tensors = layers.board_tensors(build, model, frame, on, access, progress)
        compared = layers.differences(model, tensors, expected)
    if output:
        write_arrays(output, tensors)
    _show(compared, on, output, as_json)


def _show(compared: Sequence["Difference"], subject: str, output: Path | None, as_json: bool) -> None:
    wrong = [own for own in compared if own.differing]
    if as_json:
        print_json(
            {
                "first_to_differ": asdict(wrong[0]) if wrong else None,
                "tensors": [asdict(own) for own in compared],
                "output": str(output) if output else None,
            }
        )
    else:
        lines = [_described(own) for own in wrong[:_MOST_LISTED]]
        if compared:
            lines.append(
                f"{len(compared) - len(wrong)} of {len(compared)} tensors equal the host's bit for bit."
            )
        if output:
            lines.append(f"The layers' tensors are in {output}")
        console().print("\n".join(lines), soft_wrap=True)
    if wrong:
        raise CheckFailed(f"{subject} first differs from the host at layer '{wrong[0].layer}'")


def _described(own: "Difference") -> str:
    return (
        f"{own.layer}: {own.differing:,} of the {own.values:,} values of {own.key} differ, "
        f"by up to {own.largest_step}, first at {own.first_index}"
    )
