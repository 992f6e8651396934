"""A decoded program, with what each instruction takes from its INITs, and the wording of faults."""

from collections.abc import Mapping

import numpy as np

from dpuflow.dpu import isa
from dpuflow.dpu.isa import Opcode
from dpuflow.dpu.program import Program
from dpuflow.errors import CheckFailed, InputError

MAX_OPERANDS = 4


class Listing:
    """In `instructions`, a CONV or ALU also holds the fields of the INIT in force.

    `operands[i, k]` is the ELEWINIT that describes operand k of ELEW i.
    """

    def __init__(self, program: Program) -> None:
        if program.target.isa != 1:
            raise InputError(f"'{program.name}' is for {program.target.name}, and only ISA1 code can be read")
        self.program = program
        self.target = program.target
        self.instructions = isa.decode(program.code)
        self.opcodes = self.instructions["opcode"].copy()
        self.inits = np.full(len(self.opcodes), -1)
        self._inherit(Opcode.CONV, Opcode.CONVINIT)
        self._inherit(Opcode.ALU, Opcode.ALUINIT)
        self.operands = self._find_operands()

    def _inherit(self, opcode: Opcode, init: Opcode) -> None:
        users = self.indices(opcode)
        inits = self.inits[users] = isa.in_force(self.opcodes, init)[users]
        self.forbid(users, {f"no {init.name} comes before it": inits < 0})
        for name in isa.LAYOUTS[init].fields.keys() - isa.LAYOUTS[opcode].fields.keys():
            self.instructions[name][users] = self.instructions[name][inits]

    def _find_operands(self) -> np.ndarray:
        elews = self.indices(Opcode.ELEW)
        previous = np.concatenate([[-1], elews])[:-1]
        operands = np.zeros((len(self.opcodes), MAX_OPERANDS), np.int32)
        ids = self.instructions["id"].copy()
        for number in range(MAX_OPERANDS):
            inits = isa.in_force(np.where(ids == number, self.opcodes, -1), Opcode.ELEWINIT)[elews]
            stale = (inits <= previous) & (self.instructions["num"][elews] > number)
            self.forbid(elews, {f"it has no fresh ELEWINIT with id {number}": stale})
            operands[elews, number] = inits
        return operands

    def indices(self, *opcodes: Opcode) -> np.ndarray:
        return np.flatnonzero(np.isin(self.opcodes, opcodes))

    def select(self, *opcodes: Opcode) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the instructions with these opcodes, and the instructions."""
        indices = self.indices(*opcodes)
        return indices, isa.take(self.instructions, indices)

    def cite(self, index: int) -> str:
        origins = self.program.origins
        layer = f" of layer '{origins[index]}'" if index < len(origins) and origins[index] else ""
        init = self.inits[index]
        settings = f", under {isa.describe(self.instructions[init])}" if init >= 0 else ""
        return f"instruction {index}{layer}: {isa.describe(self.instructions[index])}{settings}"

    def fault(self, problem: str, *culprits: int) -> CheckFailed:
        cited = "".join(f"\n  {self.cite(index)}" for index in culprits)
        return CheckFailed(f"DPU program '{self.program.name}': {problem}{cited}")

    def forbid(self, indices: np.ndarray, rules: Mapping[str, np.ndarray]) -> None:
        """Each rule is what would be wrong, and for which of `indices` it is so."""
        for problem, broken in rules.items():
            if broken.any():
                index = indices[broken].min()
                raise self.fault(f"instruction {index} is not allowed: {problem}", index)
