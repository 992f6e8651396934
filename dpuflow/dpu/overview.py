"""What `dpuflow inspect` tells about a program, as plain data."""

from typing import Any

from dpuflow.dpu import isa, timing
from dpuflow.dpu.program import Port, Program


def describe_memory(program: Program) -> dict[str, Any]:
    return {
        "target": program.target.name,
        "fingerprint": f"{program.target.fingerprint:#x}",
        "inputs": [_port(port) for port in program.inputs],
        "outputs": [_port(port) for port in program.outputs],
        "segments": [
            {"segment": number, "kind": segment.kind.value, "bytes": segment.size}
            for number, segment in sorted(program.segments.items())
        ],
    }


def _port(port: Port) -> dict[str, Any]:
    tensor = port.tensor
    return {
        "name": tensor.name,
        "shape": tensor.shape,
        "fix_point": tensor.fix_point,
        "segment": port.segment,
        "address": port.address,
    }


def describe_cost(program: Program) -> dict[str, Any]:
    """`layers` is empty where the file does not say which layer an instruction works for."""
    cost = timing.reference_cost(program)
    return {
        "instructions": len(isa.decode(program.code)),
        "reference_cycles": cost.cycles,
        "activation_bytes": cost.activation_bytes,
        "parameter_bytes": cost.parameter_bytes,
        "busy": {queue.name.lower(): round(share, 4) for queue, share in cost.busy.items()},
        "layers": [layer._asdict() for layer in timing.layer_costs(program)] if program.origins else [],
    }
