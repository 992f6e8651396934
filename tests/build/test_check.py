from pathlib import Path

from tests.build import networks


def test_one_result_for_each_model_and_board(cli, cfg):
    cfg.with_suffix(".weights").unlink()
    onnx = networks.saved(networks.interrupted_by_softmax(), "split.onnx")
    outcome = cli(
        "check", cfg, onnx, "--board", "zcu102", "--board", "kv260", "--board", "kv260@2.5", "--json"
    )
    results = outcome.json()
    assert outcome.status == 0
    assert [(r["model"], r["board"], r["ok"], r["dpu_subgraphs"]) for r in results] == [
        (str(model), board, True, count)
        for model, count in ((cfg, 1), (onnx, 2))
        for board in ("zcu102", "kv260", "kv260@2.5")
    ]
    weights = 9 * (3 * 32 + 2 * 32 * 32 + 32 * 8)
    assert (results[3]["parameters"], results[3]["macs"]) == (weights + 3 * 32 + 8, weights * 48 * 48)
    assert results[0]["speed"]["estimated_latency_ms"] > results[1]["speed"]["estimated_latency_ms"]
    assert list(Path().iterdir()) == [Path(onnx)]


def test_a_built_in_recipe_needs_no_download(cli):
    outcome = cli("check", "yolov3-tiny", "--target", "DPUCZDX8G_ISA1_B4096", "--size", "96x96")
    assert outcome.status == 0
    assert "yolov3-tiny for DPUCZDX8G_ISA1_B4096: ok" in outcome.stdout
    assert "1 DPU subgraph\n" in outcome.stdout


def test_it_goes_on_past_a_bad_model(cli, cfg):
    Path("bad.cfg").write_text(cfg.read_text().replace("[upsample]", "[upsampel]"))
    outcome = cli("check", "bad.cfg", cfg, "--board", "zcu104", "--size", "64x64", "--json")
    bad, good = outcome.json()
    assert (outcome.status, bad["ok"], good["ok"], good["error"]) == (2, False, True, None)
    assert "bad.cfg" in bad["error"]
    assert "upsampel" in outcome.stderr


def test_a_fitted_activation_is_listed_as_approximate(cli):
    outcome = cli("check", networks.saved(networks.with_silu(), "silu.onnx"), "--board", "zcu104")
    assert "approximate: The DPU lacks silu" in outcome.stdout


def test_a_model_with_nothing_for_the_dpu_fails(cli):
    outcome = cli("check", networks.saved(networks.host_only(), "host.onnx"), "--board", "zcu104")
    assert outcome.status == 1
    assert "host.onnx for zcu104: FAILED" in outcome.stdout
    assert "no layer would run on the DPU" in outcome.stderr
