import json

from dpuflow.dpu import isa
from tests import needs
from tests.dpu.machine_code import LOAD, vendor_programs


def test_the_report_has_target_tensors_and_layers(cli):
    path = needs.data("xmodels/cifar_vgg/compiled.xmodel")
    report = cli("inspect", path, "--json").json()
    assert [part["device"] for part in report["subgraphs"]] == ["USER", "DPU", "CPU"]
    dpu = report["subgraphs"][1]
    assert (dpu["target"], dpu["inputs"][0]["shape"]) == ("DPUCZDX8G_ISA1_B4096", [1, 32, 32, 3])
    assert sum(layer["cycles"] for layer in dpu["layers"]) == report["reference_cycles"] == 71505
    text = cli("inspect", path, "--disassemble").stdout
    assert "quant_conv2d_4" in text and "1150 END" in text and "Estimated" in text


def test_the_timeline_holds_every_instruction_on_its_queue(cli, tmp_path):
    cli("inspect", needs.data("xmodels/conv1d_imu/compiled.xmodel"), "--timeline", tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    queues = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    slices = [event for event in events if event["ph"] == "X"]
    assert len(slices) == 334
    assert max(event["ts"] + event["dur"] for event in slices) == 10916
    assert {queues[event["tid"]] for event in slices if event["cat"] == "ALU"} == {"misc"}


def test_files_without_isa1_code_are_described_too(cli):
    folder = needs.data("xmodels/isa0_lenet_mnist")
    assert "DPUCZDX8G_ISA0_B4096" in cli("inspect", folder / "compiled.xmodel").stdout
    assert "Not compiled" in cli("inspect", folder / "quantized.xmodel").stdout
    assert cli("inspect", folder / "compiled.xmodel", "--disassemble").status == 2


def with_other_code(tmp_path, change):
    (program,) = vendor_programs("mnist_cnn_zcu102")
    original = needs.data("xmodels/mnist_cnn_zcu102/compiled.xmodel").read_bytes()
    (tmp_path / "bad.xmodel").write_bytes(original.replace(program.code, change(program.code)))
    return tmp_path / "bad.xmodel"


def test_damaged_code_is_refused_with_the_files_name(cli, tmp_path):
    result = cli("inspect", with_other_code(tmp_path, lambda code: code[:-4] + b"\xff" * 4))
    assert result.status == 2
    assert "bad.xmodel: the machine code is not ISA1" in result.stderr


def test_a_deadlocked_program_is_still_disassembled(cli, tmp_path):
    def silence_loads(code):
        instructions = isa.decode(code)
        instructions["dpdby"][instructions["opcode"] == isa.Opcode.LOAD] = LOAD
        return isa.encode(instructions)

    result = cli("inspect", with_other_code(tmp_path, silence_loads), "--disassemble")
    assert result.status == 1
    assert "deadlocks" in result.stderr and "load>conv=-1" in result.stdout
