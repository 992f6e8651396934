import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpuflow.dpu import isa
from dpuflow.dpu.isa import Opcode
from dpuflow.errors import InputError
from tests.dpu.machine_code import VENDOR, chain, vendor_programs


@pytest.mark.parametrize("name", VENDOR)
def test_amds_code_encodes_to_the_same_bytes(name):
    for program in vendor_programs(name):
        assert isa.encode(isa.decode(program.code)) == program.code


def _instruction(opcode):
    fields = {name: st.integers(f.smallest, f.largest) for name, f in isa.LAYOUTS[opcode].fields.items()}
    return st.tuples(st.just(opcode), st.fixed_dictionaries(fields))


@given(st.lists(st.sampled_from(Opcode).flatmap(_instruction), max_size=4))
def test_any_value_that_fits_comes_back(listing):
    decoded = isa.decode(isa.encode(isa.assemble(listing)))
    for instruction, (opcode, fields) in zip(decoded, listing, strict=True):
        assert instruction["opcode"] == opcode
        assert {name: instruction[name] for name in fields} == fields


@pytest.mark.parametrize("opcode", Opcode)
def test_a_value_just_outside_any_field_is_refused(opcode):
    for name, field in isa.LAYOUTS[opcode].fields.items():
        for value in (field.smallest - 1, field.largest + 1):
            with pytest.raises(
                isa.EncodingError, match=f"instruction 1: {opcode.name} cannot hold {name}={value}"
            ):
                isa.encode(isa.assemble([(Opcode.END, {}), (opcode, {name: value})]))


def test_absent_fields_are_zero_bits():
    assert isa.encode(isa.assemble([(Opcode.CONV, {})])) == bytes([0, 0, 0, 0x80] + [0] * 16)


def test_what_an_instruction_cannot_say_is_refused():
    with pytest.raises(isa.EncodingError, match="Did you mean 'length'"):
        isa.assemble([(Opcode.LOAD, {"lenght": 1})])
    with pytest.raises(isa.EncodingError, match="32 bits"):
        isa.assemble([(Opcode.LOAD, {"ddr_addr": 1 << 32})])
    loads = isa.blank(Opcode.LOAD, 2)
    loads["kernel_h"][1] = 3
    with pytest.raises(isa.EncodingError, match="instruction 1: LOAD cannot hold kernel_h"):
        isa.encode(loads)
    loads["opcode"] = 3
    with pytest.raises(isa.EncodingError, match="no opcode 3"):
        isa.encode(loads)


@pytest.mark.parametrize(
    ("words", "tail", "message"),
    [
        ([0x70000000], b"\0", "end inside a word"),
        ([0x70000000, 0, 0], b"", "cut short inside instruction 1"),
        ([0x70000000, 0x60000000], b"", "instruction 1 has the unknown opcode 6"),
        ([0x70000001], b"", "instruction 0 sets reserved bits"),
    ],
)
def test_bad_code_is_refused(words, tail, message):
    with pytest.raises(InputError, match=message):
        isa.decode(np.array(words, "<u4").tobytes() + tail)


def test_isa0_code_does_not_decode():
    with pytest.raises(InputError, match="not ISA1"):
        isa.decode(vendor_programs("isa0_lenet_mnist")[0].code)


def test_disassembly_shows_token_balances():
    lines = list(isa.disassemble(isa.decode(chain().code)))
    assert lines[18].endswith("; load>conv=1")
    text, balances = lines[20].strip().split("  ; ")
    assert text == "20 CONV dpdon=load+conv dpdby=conv+misc channel_group=1 length=4 bank_id_out=8"
    assert balances == "load>conv=0 conv>misc=1"


def test_code_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(isa, "MAX_INSTRUCTIONS", 100)
    end = isa.encode(isa.blank(Opcode.END, 1))
    assert len(isa.decode(end * 100)) == 100
    with pytest.raises(InputError, match="more than 100 instructions"):
        isa.decode(end * 101)


def test_long_code_decodes_whole_and_a_late_fault_has_its_number():
    loads = isa.decode(isa.encode(isa.assemble([(Opcode.LOAD, {})])) * 70_000)
    loads["ddr_addr"] = np.arange(len(loads))
    code = isa.encode(loads)
    assert np.array_equal(isa.decode(code), loads)
    with pytest.raises(InputError, match="instruction 70000 sets reserved bits"):
        isa.decode(code + np.array([0x70000001], "<u4").tobytes())
